// The commands train, score and sample, on rows in memory. Their options are the program's words.

#include <variant>

#include "commands/command_line.hpp"
#include "commands/model_columns.hpp"
#include "commands/model_rows.hpp"
#include "commands/outputs.hpp"
#include "data/columns.hpp"
#include "devices.hpp"
#include "python_host.hpp"
#include "runtime/launch.hpp"

namespace costate::python {
namespace {

using program::ProgressStyle;
using Words = std::vector<std::string>;
using Values = nb::ndarray<const double, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using NumpyRows = nb::ndarray<nb::numpy, double, nb::ndim<2>>;

/// Reads a `costate._tables.Table`.
program::Table table_from(const nb::handle& table) {
  const auto values = nb::cast<Values>(table.attr("values"));
  const auto names = nb::cast<Words>(table.attr("names"));
  const auto labels = nb::cast<std::vector<Words>>(table.attr("labels"));
  detail::require(
      labels.size() == values.shape(1) && (names.empty() || names.size() == labels.size()),
      "A table needs names and labels for each of its columns.");
  return {
      .values = Eigen::Map<const Matrix<double>>(values.data(), static_cast<Index>(values.shape(0)),
                                                 static_cast<Index>(values.shape(1))),
      .columns = names,
      .image_shape = nb::cast<std::vector<int>>(table.attr("image_shape")),
      .labels = labels};
}

std::string path_of(const nb::bytes& path) {
  std::string text(path.c_str(), path.size());
  detail::require(text.find('\0') == std::string::npos, "A path cannot hold a null character.");
  return text;
}

NumpyRows to_numpy(Matrix<double> rows) {
  auto* const held = new Matrix<double>(std::move(rows));
  const nb::capsule owner(
      held, [](void* matrix) noexcept { delete static_cast<Matrix<double>*>(matrix); });
  return {held->data(),
          {static_cast<std::size_t>(held->rows()), static_cast<std::size_t>(held->cols())},
          owner};
}

void train_flow(const ByteWords& words, const nb::handle& data, nb::callable write,
                ProgressStyle progress) {
  program::Table table = table_from(data);
  PythonHost(std::move(write), progress, &table).run([&] {
    auto arguments = program::parse_arguments<program::TrainArguments>(strings_of(words));
    const nb::gil_scoped_release release;
    return program::run_train(std::move(arguments), program::Launch(*program::current_host()));
  });
}

class LoadedFlow {
 public:
  LoadedFlow(const nb::bytes& path, bool in_double) : model_(load(path.c_str(), in_double)) {}

  [[nodiscard]] program::ModelColumns columns() const {
    return std::visit([](const auto& model) { return program::ModelColumns(model); }, model_);
  }

  NumpyRows score(Devices& devices, const ByteWords& words, const nb::handle& data,
                  nb::callable write) const {
    const auto arguments = program::parse_arguments<program::DensityArguments>(strings_of(words));
    return compute(devices, data, std::move(write), [&](const auto& workers, const auto& model) {
      return program::score_rows(arguments, workers, model).rows.values;
    });
  }

  NumpyRows sample(Devices& devices, const ByteWords& words, const nb::handle& given,
                   nb::callable write) const {
    const auto arguments = program::parse_arguments<program::SampleArguments>(strings_of(words));
    return compute(devices, given, std::move(write), [&](const auto& workers, const auto& model) {
      return Matrix<double>(
          program::sample_rows(arguments, workers, model).leftCols(model.flow.features()));
    });
  }

 private:
  using Model = std::variant<FlowModel<float>, FlowModel<double>>;

  static Model load(const char* path, bool in_double) {
    return in_double ? Model(load_model<double>(path)) : Model(load_model<float>(path));
  }

  NumpyRows compute(Devices& devices, const nb::handle& data, nb::callable write,
                    const auto& command) const {
    program::Table table = data.is_none() ? program::Table() : table_from(data);
    return to_numpy(PythonHost(std::move(write), ProgressStyle::hidden, &table).run([&] {
      return devices.run([&](const program::Workers& workers) {
        return std::visit([&](const auto& model) { return command(workers, model); }, model_);
      });
    }));
  }

  Model model_;
};

}  // namespace

void bind_flows(nb::module_& module) {
  nb::enum_<ProgressStyle>(module, "ProgressStyle")
      .value("hidden", ProgressStyle::hidden)
      .value("lines", ProgressStyle::lines)
      .value("rewritten", ProgressStyle::rewritten);
  module.def("train", train_flow);
  module.def("read_file", [](const nb::bytes& path) {
    const std::string contents = detail::read_file(path_of(path));
    return nb::bytes(contents.data(), contents.size());
  });
  module.def("write_model", [](const nb::bytes& path, const nb::bytes& contents, bool force) {
    const auto locks =
        program::claim_outputs({}, {{path_of(path), program::FileKind::model}}, {}, force);
    detail::write_file(path_of(path), {contents.c_str(), contents.size()});
  });
  module.def("folded", [](const std::string& name) { return program::folded(name); });
  nb::class_<LoadedFlow>(module, "Model")
      .def(nb::init<const nb::bytes&, bool>())
      .def_prop_ro("names", [](const LoadedFlow& self) { return self.columns().names(); })
      .def_prop_ro("features", [](const LoadedFlow& self) { return self.columns().features(); })
      .def_prop_ro("conditions", [](const LoadedFlow& self) { return self.columns().conditions(); })
      .def("score", &LoadedFlow::score)
      .def("sample", &LoadedFlow::sample, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace costate::python
