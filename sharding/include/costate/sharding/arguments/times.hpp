#pragma once

#include <costate/math.hpp>
#include <costate/sharding/arguments/time_lists.hpp>

#include <initializer_list>
#include <iterator>
#include <vector>

namespace costate {

/// One list of times for all rows, `{0, 1, 2}`, or a list for each row, `{{0, 1}, {0.5, 2, 3}}`.
class Times {
 public:
  // NOLINTBEGIN(*-explicit-*)
  Times(const std::vector<double>& shared) : costate_inner_({&shared, 1}, /*shared=*/true) {}
  Times(std::initializer_list<double> shared) : Times(std::vector<double>(shared)) {}
  /// Any other sequence of numbers, such as a span or an Eigen vector.
  template <class Numbers>
    requires detail::Arithmetic<
        std::remove_cvref_t<decltype(*std::begin(std::declval<const Numbers&>()))>>
  Times(const Numbers& shared) : Times(std::vector<double>(std::begin(shared), std::end(shared))) {}
  Times(const std::vector<std::vector<double>>& each) : costate_inner_(each, /*shared=*/false) {}
  Times(std::initializer_list<std::vector<double>> each) : costate_inner_(each, /*shared=*/false) {}
  // NOLINTEND(*-explicit-*)

 private:
  friend detail::Access;
  detail::TimeLists costate_inner_;
};

}  // namespace costate
