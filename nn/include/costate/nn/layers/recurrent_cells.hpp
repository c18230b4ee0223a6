#pragma once

// One step of one unit, with PyTorch's order of gates. a = W_ih x + b_ih and b = W_hh h + b_hh have
// a value for each gate. The state begins with h. `pull_back` replaces the new state's cotangent by
// the old one's, apart from what flows through b.

#include <costate/autodiff/dual.hpp>
#include <costate/nn/dense/activations.hpp>

namespace costate::detail {

template <class Phi, class V>
COSTATE_HD Dual<V, 1> activate(Phi phi, const Dual<V, 1>& x) {
  const Activated<V> y = phi.apply(x.value);
  return with_tangent(y.value, phi.derive(x.value, y).first * x.slope[0]);
}

/// Cho et al., "Learning phrase representations using RNN encoder-decoder" (2014).
template <class N>
class GruCell {
 public:
  static constexpr int gates = 3;
  static constexpr int states = 1;
  static constexpr const char* name = "Gru";

  COSTATE_HD GruCell(const N* a, const N* b, const N* before)
      : h_(before[0]),
        recalled_(b[2]),
        reset_(activate(Logistic{}, a[0] + b[0])),
        keep_(activate(Logistic{}, a[1] + b[1])),
        fresh_(activate(Tanh{}, a[2] + reset_ * recalled_)) {}

  COSTATE_HD void step(N* after) const { after[0] = fresh_ + keep_ * (h_ - fresh_); }

  COSTATE_HD void pull_back(N* state_bar, N* a_bar, N* b_bar) const {
    const N h_bar = state_bar[0];
    a_bar[2] = h_bar * (1 - keep_) * (1 - fresh_ * fresh_);
    b_bar[2] = a_bar[2] * reset_;
    a_bar[1] = b_bar[1] = h_bar * (h_ - fresh_) * keep_ * (1 - keep_);
    a_bar[0] = b_bar[0] = b_bar[2] * recalled_ * (1 - reset_);
    state_bar[0] = h_bar * keep_;
  }

 private:
  N h_;
  N recalled_;
  N reset_;
  N keep_;
  N fresh_;
};

/// Hochreiter and Schmidhuber (1997), with the forget gate of Gers, Schmidhuber and Cummins (2000).
template <class N>
class LstmCell {
 public:
  static constexpr int gates = 4;
  static constexpr int states = 2;
  static constexpr const char* name = "Lstm";

  COSTATE_HD LstmCell(const N* a, const N* b, const N* before)
      : old_cell_(before[1]),
        admit_(activate(Logistic{}, a[0] + b[0])),
        keep_(activate(Logistic{}, a[1] + b[1])),
        fresh_(activate(Tanh{}, a[2] + b[2])),
        emit_(activate(Logistic{}, a[3] + b[3])),
        cell_(keep_ * old_cell_ + admit_ * fresh_),
        squashed_(activate(Tanh{}, cell_)) {}

  COSTATE_HD void step(N* after) const {
    after[0] = emit_ * squashed_;
    after[1] = cell_;
  }

  COSTATE_HD void pull_back(N* state_bar, N* a_bar, N* b_bar) const {
    const N cell_bar = state_bar[1] + state_bar[0] * emit_ * (1 - squashed_ * squashed_);
    a_bar[0] = b_bar[0] = cell_bar * fresh_ * admit_ * (1 - admit_);
    a_bar[1] = b_bar[1] = cell_bar * old_cell_ * keep_ * (1 - keep_);
    a_bar[2] = b_bar[2] = cell_bar * admit_ * (1 - fresh_ * fresh_);
    a_bar[3] = b_bar[3] = state_bar[0] * squashed_ * emit_ * (1 - emit_);
    state_bar[0] = 0;
    state_bar[1] = cell_bar * keep_;
  }

 private:
  N old_cell_;
  N admit_;
  N keep_;
  N fresh_;
  N emit_;
  N cell_;
  N squashed_;
};

}  // namespace costate::detail
