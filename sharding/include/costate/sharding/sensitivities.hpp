#pragma once

// The Jacobian of a solve's outputs. Each row of the batch is repeated for each input, and all
// copies go through one tangent solve. So every column of the Jacobian has steps that suit it, and
// its own check of the error.

#include <costate/sharding/second_order.hpp>

#include <vector>

namespace costate {

/// What to differentiate by.
struct SensitivityInputs {
  std::vector<Param> parameters = {};
  bool y0 = false;
  bool context = false;
};

/// The states of a solve, and their derivatives by each input.
template <class T>
struct Sensitivities {
  States<T> states;
  /// By each value of the chosen blocks, in the order in which those were listed.
  std::vector<States<T>> parameters;
  /// By each column of the row's own y0, and of its own context.
  std::vector<States<T>> y0;
  std::vector<States<T>> context;
  std::vector<RowReport> reports;
};

namespace detail {

template <class T, class F, DeviceSet Devices>
class SensitivitySolve {
 public:
  SensitivitySolve(const Devices& devices, const Problem<T, F>& given,
                   const SensitivityInputs& chosen)
      : devices_(devices), given_(given), chosen_(chosen) {
    together(engine_of(devices).processes(), [&] {
      static_cast<void>(ProblemJob<Problem<T, F>>(given, given.operation));
      list_inputs();
    });
  }

  Sensitivities<T> run() {
    // All rows of a tile multiply by the same weights, and dropout goes by the place of a row.
    const bool drops_out = parts_of(given_.dynamics).dropout.units > 0;
    std::vector<Input*> batched;
    for (Input& input : inputs_) {
      if (drops_out || input.is_weight) {
        solve({&input});
      } else {
        batched.push_back(&input);
      }
    }
    if (!batched.empty()) solve(batched);
    check_reads();

    Sensitivities<T> result{states_of(states_), {}, {}, {}, {}};
    for (Input& input : inputs_) (result.*input.result).push_back(states_of(input.derivatives));
    result.reports = std::move(reports_);
    return result;
  }

 private:
  using Results = std::vector<States<T>> Sensitivities<T>::*;

  struct Input {
    Results result;
    int index;  // Of a column, or among the values of the parameters.
    bool is_weight = false;
    Matrix<T> derivatives = {};
  };

  void list_inputs() {
    const char* const operation = given_.operation;
    for (const Param handle : chosen_.parameters) {
      const ParameterBlock& block = given_.parameters.layout->at(handle, operation);
      require(block.role == Role::trained, operation, ": '", block.name,
              "' is frozen or state, so it has no derivatives. Thaw it.");
      for (int i = 0; i < handle.size; ++i) {
        inputs_.push_back({&Sensitivities<T>::parameters, handle.offset + i,
                           holds_block(parts_of(given_.dynamics).handles, handle)});
      }
      // A row holds the offset of its value as a T.
      require(static_cast<double>(handle.offset + handle.size) * epsilon<T> < 1, operation, ": '",
              block.name, "' comes after too many values. Register it earlier.");
    }
    require(!chosen_.context || given_.context_size() > 0, operation,
            ": the context was chosen, but none was given.");
    for (int i = 0; chosen_.y0 && i < given_.state_size(); ++i)
      inputs_.push_back({&Sensitivities<T>::y0, i});
    for (int i = 0; chosen_.context && i < given_.context_size(); ++i)
      inputs_.push_back({&Sensitivities<T>::context, i});
    require(!inputs_.empty(), operation,
            ": nothing was chosen. List some parameters, or set y0 or context.");
  }

  [[nodiscard]] Problem<T, F, true> problem_for(const std::vector<Input*>& inputs) const {
    const Index copies = std::ssize(inputs);
    Problem<T, F> repeated = given_;
    repeated.repeat_rows(copies);
    Matrix<T> y0 = Matrix<T>::Zero(repeated.rows(), repeated.state_size());
    Matrix<T> context = Matrix<T>::Zero(repeated.rows(), repeated.context_size());
    Vector<T> shared = Vector<T>::Zero(given_.parameters.values.size());
    std::vector<int> own;
    for (const Input* input : inputs) {
      const bool is_value = input->result == &Sensitivities<T>::parameters;
      for (Index row = std::ssize(own); !is_value && row < y0.rows(); row += copies)
        (input->result == &Sensitivities<T>::y0 ? y0 : context)(row, input->index) = 1;
      if (input->is_weight) shared[input->index] = 1;
      own.push_back(is_value ? input->index : -1);
    }
    auto problem = with_tangents(std::move(repeated), y0, context, shared,
                                 Matrix<T>::Ones(y0.rows(), 1).eval());
    problem.own_directions = std::move(own);
    return problem;
  }

  void solve(const std::vector<Input*>& inputs) {
    const Index copies = std::ssize(inputs);
    const Solution<T> solution = [&] {
      try {
        return run_job<SolveJob<Problem<T, F, true>>>(devices_, problem_for(inputs));
      } catch (const SolveError& error) {
        throw SolveError(given_.operation, error.row() / copies, Access::inner(error));
      }
    }();

    const Index width = solution.states.cols() / 2;
    const auto part = [&](Index first) -> Matrix<T> {
      using Strides = Eigen::Stride<Eigen::Dynamic, 2>;
      if (given_.rows() == 0) return Matrix<T>(0, width);
      return Eigen::Map<const Matrix<T>, 0, Strides>(solution.states.data() + first, given_.rows(),
                                                     width, Strides(2 * width * copies, 2));
    };
    if (reads_.empty()) states_ = part(0);
    Index first = 1;
    for (Input* input : inputs) input->derivatives = part(std::exchange(first, first + 2 * width));

    // A row's report is that of its first copy that failed, or else of the least accurate one.
    reports_.resize(static_cast<std::size_t>(given_.rows()));
    for (std::size_t i = 0; i < solution.reports.size(); ++i) {
      RowReport& kept = reports_[i / inputs.size()];
      const RowReport& report = solution.reports[i];
      if (kept.status == Status::ok &&
          (report.status != Status::ok || !(report.gradient_error < kept.gradient_error)))
        kept = report;
    }
    reads_.resize(solution.reads.size());
    for (std::size_t i = 0; i < reads_.size(); ++i) reads_[i] += solution.reads[i];
  }

  void check_reads() const {
    for (const Param handle : chosen_.parameters) {
      // The last count is that of the rows.
      const bool is_unread =
          reads_[static_cast<std::size_t>(handle.block)] == 0 && reads_.back() > 0;
      if (is_unread && given_.must_read(handle) && !given_.options.allow_unread)
        refuse_unread(given_.operation, given_.parameters.layout->at(handle, given_.operation));
    }
  }

  States<T> states_of(Matrix<T>& values) const {
    for (Index row = 0; row < values.rows(); ++row) {
      if (reports_[static_cast<std::size_t>(row)].status != Status::ok)
        values.row(row).setConstant(not_a_number<T>());
    }
    return Access::make<States<T>>(std::move(values), given_.times, given_.state_size());
  }

  const Devices& devices_;
  const Problem<T, F>& given_;
  const SensitivityInputs& chosen_;
  std::vector<Input> inputs_;
  Matrix<T> states_;
  std::vector<RowReport> reports_;
  std::vector<double> reads_;
};

}  // namespace detail

/// Solves as `solve` does, and gives the derivatives of every state by each of the `chosen` inputs.
template <class T, class F, detail::DeviceSet Devices>
Sensitivities<T> sensitivities(const Devices& devices, const F& dynamics,
                               const Parameters<T>& parameters,
                               std::type_identity_t<InitialValues<T>> initial, Times times,
                               const SensitivityInputs& chosen, const Options& options = {}) {
  static_assert(!detail::traits_of<F>().lock_step,
                "Rows in lock-step depend on each other, so use jvp for each direction");
  detail::require_dynamics<T, F>();
  detail::require_differentiable<F>();
  const auto given = detail::make_problem("sensitivities", dynamics, parameters, std::move(initial),
                                          std::move(times), options);
  return detail::SensitivitySolve(devices, given, chosen).run();
}

}  // namespace costate
