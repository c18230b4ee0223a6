// The short commands: score, sample, import and devices.

#include <iostream>

#include "commands/checkpoint.hpp"
#include "commands/conditions.hpp"
#include "commands/images.hpp"
#include "commands/setup.hpp"
#include "data/cells.hpp"
#include "instances/model_files.hpp"

namespace costate::program {

int run_score(const ScoreArguments& arguments, const Launch& launch) {
  return in_precision(arguments.solver, [&]<class T>() {
    const Workers workers = make_workers(arguments.solver, launch);
    FlowModel<T> model = load_model<T>(arguments.model);
    const auto run = detach_finish(arguments.model, model.notes);
    if (run && run->flags.contains("--columns") && model.columns.empty() &&
        arguments.columns.empty())
      std::cerr << "Warning: the model was trained on --columns that have no names. Give them "
                   "again, unless the data holds just those, in that order.\n";
    const FlowOptions options =
        make_options(arguments.solver, fine_tolerance(arguments.solver), model.flow.config());
    const Inputs inputs = read_inputs(arguments, model.columns, model.flow.config());
    const Vector<double> scores =
        workers.log_density(model.flow, inputs.data, inputs.with_noise(options, arguments.seed));
    for (const double score : scores) std::cout << shortest(score) << '\n';
    std::cerr << "Mean negative log density of " << scores.size()
              << " rows: " << density_text(model.flow, -scores.mean())
              << (options.trace == Trace::hutchinson ? ", by Hutchinson's estimate\n" : "\n");
    return 0;
  });
}

int run_sample(const SampleArguments& arguments, const Launch& launch) {
  return in_precision(arguments.solver, [&]<class T>() {
    const Workers workers = make_workers(arguments.solver, launch);
    const FlowModel<T> model = load_model<T>(arguments.model);
    const FlowOptions options =
        make_options(arguments.solver, fine_tolerance(arguments.solver), model.flow.config());
    const ImageConfig image = model.flow.config().image;
    if (arguments.plot) {
      detail::require(model.flow.is_for_images(),
                      "--plot draws images, and this model's rows are not.");
      claim_outputs(workers.processes(), {arguments.plot}, {arguments.model});
    }
    const Matrix<double> given = conditions_to_sample(
        arguments, model.columns, model.flow.conditions(), model.flow.is_for_images() ? 64 : 1000);
    Matrix<double> rows(given.rows(), model.flow.columns());
    rows.leftCols(model.flow.features()) =
        workers.sample(model.flow, given, arguments.seed, options.solver);
    if (arguments.plot) {
      if (launch.leads()) detail::write_file(*arguments.plot, plot_samples(rows, image));
      return 0;
    }
    if (model.flow.is_for_images()) rows = to_pixels(rows, image);
    rows.rightCols(given.cols()) = given;
    for (std::size_t i = 0; i < model.columns.size(); ++i) {
      std::cout << name_as_field(model.columns[i]) << (i + 1 < model.columns.size() ? ',' : '\n');
    }
    for (Index row = 0; row < rows.rows(); ++row) {
      for (Index i = 0; i < rows.cols(); ++i)
        std::cout << shortest(rows(row, i)) << (i + 1 < rows.cols() ? ',' : '\n');
    }
    return 0;
  });
}

int run_import(const ImportArguments& arguments, const Launch& launch) {
  if (!launch.leads()) return 0;
  claim_outputs({}, {arguments.out}, {arguments.state_dict});
  const ImageConfig image = image_config(arguments.image, {});
  Flow<double> flow =
      import_ffjord<double>(arguments.state_dict, layer_type_of(arguments.layer_type, image),
                            activation_of(arguments.nonlinearity, image), image);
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
  // A state dict does not record its nonlinearity, so the user should see what was assumed.
  std::cerr << "Wrote " << arguments.out << ": " << config.features << " features, "
            << config.blocks << " x " << name_of(config.layer_type) << " block with "
            << name_of(config.activation) << (config.batch_norm ? " and batch norm" : "")
            << (image.multiscale ? " at each scale" : "") << '\n';
  return 0;
}

int run_devices() {
  std::cout << "cpu     " << Cpu::available_cores() << " cores, " << 8 * detail::vector_bytes
            << "-bit vectors\n"
            << describe_gpus();
  return 0;
}

}  // namespace costate::program
