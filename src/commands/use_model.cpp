// The short commands: sample, import and devices.

#include <fmt/format.h>

#include "commands/activity.hpp"
#include "commands/conditions.hpp"
#include "commands/images.hpp"
#include "commands/model_rows.hpp"
#include "commands/samples.hpp"
#include "commands/setup.hpp"
#include "data/cells.hpp"
#include "runtime/host.hpp"
#include "runtime/model_files.hpp"

namespace costate::program {

template <class T>
Matrix<double> sample_rows(const SampleArguments& arguments, const Workers& workers,
                           const FlowModel<T>& model) {
  const Flow<T>& flow = model.flow;
  const FlowOptions options = fine_options(arguments.solver, flow.config());
  const Matrix<double> given =
      conditions_to_sample(arguments, ModelColumns(model), flow.is_for_images() ? 64 : 1000);
  const Activity activity(fmt::format("Drawing {} rows", given.rows()));
  Matrix<double> rows(given.rows(), flow.columns());
  rows.leftCols(flow.features()) =
      draw_samples(workers, model, given, arguments.seed, options.solver);
  if (flow.is_for_images()) rows = to_pixels(rows, flow.config().image);
  rows.rightCols(given.cols()) = given;
  return rows;
}

template Matrix<double> sample_rows(const SampleArguments&, const Workers&,
                                    const FlowModel<float>&);
template Matrix<double> sample_rows(const SampleArguments&, const Workers&,
                                    const FlowModel<double>&);

int run_sample(const SampleArguments& arguments, const Launch& launch) {
  return in_precision(arguments.solver, [&]<class T>() {
    const Workers workers = make_workers(arguments.solver, launch);
    const FlowModel<T> model = load_model<T>(arguments.model);
    const ImageConfig image = model.flow.config().image;
    detail::require(!arguments.plot || model.flow.is_for_images(),
                    "--plot draws images, and this model's rows are not.");
    const auto locks = claim_outputs(
        workers.processes(), {{arguments.plot, FileKind::picture}, {arguments.out, FileKind::rows}},
        {arguments.model, arguments.given.value_or("")}, arguments.force);
    const Matrix<double> rows = sample_rows(arguments, workers, model);
    if (arguments.plot) {
      if (launch.leads()) detail::write_file(*arguments.plot, plot_samples(rows, image));
      return 0;
    }
    Table table = ModelColumns(model).for_data(rows);
    if (arguments.log_density) {
      const Activity activity(fmt::format("Scoring {} rows", rows.rows()));
      const FlowOptions options = fine_options(arguments.solver, model.flow.config());
      table.append("log_density", workers.log_density(model.flow, rows, options));
    }
    write_rows(arguments.out, table, launch);
    return 0;
  });
}

int run_import(const ImportArguments& arguments, const Launch& launch) {
  if (!launch.leads()) return 0;
  const auto locks = claim_outputs({}, {{arguments.out, FileKind::imported}},
                                   {arguments.state_dict}, arguments.force);
  const ImageConfig image = image_config(arguments.image, {});
  Flow<double> flow =
      import_ffjord<double>(arguments.state_dict, layer_type_of(arguments.layer_type, image),
                            activation_of(arguments.nonlinearity, image), image);
  detail::require(image.shape.empty() || arguments.image.alpha.has_value(),
                  "a state dict does not record the logit's margin. Give --alpha as the model was "
                  "trained; FFJORD's default is 1e-6.");
  const FlowConfig config = flow.config();
  const bool fits_float =
      std::ranges::all_of(flow.parameters().blocks(), [&](const ParameterBlock& block) {
        const Vector<double> values = flow.parameters()[block.handle];
        return values == values.cast<float>().cast<double>();
      });
  if (fits_float) {
    save_model(arguments.out, FlowModel<float>{flow.copy<float>()});
  } else {
    save_model(arguments.out, FlowModel<double>{std::move(flow)});
  }
  messages() << fmt::format("Wrote {}: {} features, {} x {} block with {}{}{}\n", arguments.out,
                            config.features, config.blocks, name_of(config.layer_type),
                            name_of(config.activation), config.batch_norm ? " and batch norm" : "",
                            image.multiscale ? " at each scale" : "");
  return 0;
}

int run_devices() {
  results() << fmt::format("cpu     {} cores, {}-bit vectors\n{}", Cpu::available_cores(),
                           8 * detail::vector_bytes, describe_gpus());
  return 0;
}

}  // namespace costate::program
