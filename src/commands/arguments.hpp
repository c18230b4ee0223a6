#pragma once

// What the command line says, before any of it is acted on.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/cells.hpp"

namespace costate::program {

class Launch;

/// A value that is left out takes a default which depends on the command.
struct SolverArguments {
  std::string devices;
  std::string kernels = "automatic";
  bool tf32 = false;
  double timeout = 600;
  std::optional<std::string> solver;
  std::optional<std::string> adjoint;
  std::optional<double> rtol;
  std::optional<double> atol;
  std::optional<int> steps;
  std::optional<int> max_steps;
  std::string precision = "float";
  int tile_rows = 0;
  std::optional<double> memory_per_row;
  std::optional<std::string> trace;
  std::optional<std::string> noise;
  bool allow_discontinuous = false;
};

/// Each flag's name, and the words that it was given.
using Flags = std::map<std::string, std::vector<std::string>>;

struct ImageArguments {
  std::vector<int> shape;
  bool multiscale = false;
  std::vector<int> strides;
  std::optional<double> alpha;
  std::optional<int> levels;
};

/// plan.hpp chooses what is left out here.
struct TrainArguments {
  std::string data;
  std::string out;
  std::vector<std::string> columns;
  std::vector<std::string> conditions;
  std::vector<std::string> categories;
  std::optional<std::string> weights;
  std::vector<std::string> bounds;
  std::vector<std::string> transforms = {"powers", "whitening", "tails", "rounding"};
  std::optional<std::string> network;
  std::optional<int> width;
  std::optional<int> depth;
  std::vector<int> dims = {64, 64, 64};
  int num_blocks = 1;
  std::optional<std::string> layer_type;
  std::optional<std::string> nonlinearity;
  ImageArguments image;
  bool batch_norm = false;
  double end_time = 1;
  bool train_end_time = false;
  std::optional<std::string> objective;
  std::optional<std::int64_t> iters;
  std::optional<double> seconds;
  std::optional<int> batch_size;
  std::string optimizer = "adamw";
  std::optional<double> lr;
  std::optional<double> weight_decay;
  double clip = 1;
  double kinetic = 0;
  double jacobian = 0;
  double validation = 0.1;
  std::uint64_t seed = 0;
  bool resume = false;
  bool new_data = false;
  bool force = false;
  double checkpoint_every = 60;
  std::optional<std::string> plot;
  std::optional<std::string> metrics;
  /// Those that decide the model, which a checkpoint keeps.
  Flags deciding_flags;
  ReadOptions reading;
  SolverArguments solver;
};

/// A model and rows to evaluate it on.
struct ScoreArguments {
  std::string model;
  std::string data;
  std::vector<std::string> columns;
  std::vector<std::string> conditions;
  std::optional<std::string> weights;
  std::uint64_t seed = 0;
  ReadOptions reading;
  SolverArguments solver;
};

/// Of a command that writes a row for each one that it reads.
struct MapArguments : ScoreArguments {
  std::optional<std::string> out;
  bool force = false;
};

struct DensityArguments : MapArguments {
  bool gradient = false;
};

struct PlotArguments : ScoreArguments {
  std::string out;
  std::vector<std::string> shown;
  bool force = false;
};

struct SampleArguments {
  std::string model;
  std::optional<std::int64_t> count;
  std::vector<std::string> conditions;  // Values, with or without their names.
  std::optional<std::string> given;
  bool log_density = false;
  std::optional<std::string> out;
  ReadOptions reading;
  std::optional<std::string> plot;
  bool force = false;
  std::uint64_t seed = 0;
  SolverArguments solver;
};

struct CheckArguments : ScoreArguments {
  std::optional<int> rows;
  double tolerance = 1e-3;
  std::optional<std::string> save_gradient;
  bool force = false;
};

struct BenchArguments : ScoreArguments {
  std::optional<int> rows;
  std::string scaling = "strong";
  std::vector<double> rtols;
  bool all_workers = false;
  std::optional<std::string> save_gradient;
  bool force = false;
  int repeat = 5;
  bool json = false;
  std::optional<std::string> plot;
};

struct ImportArguments {
  std::string state_dict;
  std::string out;
  bool force = false;
  std::optional<std::string> layer_type;
  std::optional<std::string> nonlinearity;
  ImageArguments image;
};

/// The deciding flags of the run that --resume would go on with, if there is one.
Flags flags_to_resume(const std::string& out);

// Each command returns the program's exit status.
int run_train(TrainArguments arguments, const Launch& launch);
int run_score(const DensityArguments& arguments, const Launch& launch);
int run_encode(const MapArguments& arguments, const Launch& launch);
int run_decode(const MapArguments& arguments, const Launch& launch);
int run_plot(const PlotArguments& arguments, const Launch& launch);
int run_sample(const SampleArguments& arguments, const Launch& launch);
int run_check(const CheckArguments& arguments, const Launch& launch);
int run_bench(const BenchArguments& arguments, const Launch& launch);
int run_import(const ImportArguments& arguments, const Launch& launch);
int run_devices();

}  // namespace costate::program
