#pragma once

#include <costate/costate.hpp>

struct SharedDecay {
  costate::Param rate;
  COSTATE_HD void operator()(auto /*t*/, auto y, auto p, auto dy) const { dy[0] = -p[rate] * y[0]; }
};

/// Of y(1) by the rate, from y(0) = 1.
double derivative_on(const auto& devices, const SharedDecay& f,
                     const costate::Parameters<double>& parameters) {
  const costate::Matrix<double> one{{1}};
  return costate::solve(devices, f, parameters, one, {0, 1}).backward(one)[f.rate].value();
}

double derivative_on_gpus(const SharedDecay& f, const costate::Parameters<double>& parameters);
