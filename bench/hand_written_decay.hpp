#pragma once

#include <costate/dynamics/fields/batch_dynamics.hpp>

namespace costate::bench {

/// y' = -rate y, with its pull-back written by hand.
struct HandWrittenDecay {
  Param rate;

  void evaluate(const Batch<double>& in, Columns<double> dy) const {
    dy = -in[rate].value() * in.y;
  }
  void pull_back(const Batch<double>& in, ConstColumns<double> dy_bar,
                 BatchCotangents<double>& bar) const {
    bar.y = -in[rate].value() * dy_bar;
    bar.t.setZero();
    bar[rate][0] = -dy_bar.cwiseProduct(in.y).sum();
  }
};

}  // namespace costate::bench
