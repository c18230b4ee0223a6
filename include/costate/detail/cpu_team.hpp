#pragma once

#include <costate/detail/seat.hpp>
#include <costate/detail/team.hpp>

// nvcc hands "#pragma GCC unroll" on to the host's compiler, but warns that it does not know it.
#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675
#endif
#include <costate/detail/cpu_products.hpp>
#include <costate/detail/pack_math.hpp>
#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif

namespace costate::detail::inline COSTATE_VECTOR_ABI {

/// One CPU thread, whose vector lanes run across the rows of the tile. Shared code may call only
/// host-device functions, so the members are such, with bodies hidden from nvcc's device pass.
class CpuTeam {
 public:
  static constexpr bool has_packs = true;

  /// The lanes that hold `rows` rows: whole packs.
  template <class T>
  static int lanes_for(int rows) {
    return round_up(rows, Pack<T>::width);
  }

  /// With a seat, the team is in lock-step with others.
  explicit CpuTeam(int lanes, Seat* seat = nullptr) : lanes_(lanes), seat_(seat) {}

  [[nodiscard]] COSTATE_HD int lanes() const { return lanes_; }
  /// The same team over another number of lanes, such as the pixels of its images.
  [[nodiscard]] CpuTeam over(int lanes) const { return CpuTeam(lanes, seat_); }

  template <class T, class Op, class... Arguments>
  COSTATE_HD __attribute__((flatten)) void for_each(int features, Op op,
                                                    Arguments... arguments) const {
#ifndef __CUDA_ARCH__
    const int lanes = lanes_;
    for (int feature = 0; feature < features; ++feature) {
      for (int row = 0; row < lanes; row += Pack<T>::width) {
        op(Site<Pack<T>>{feature, row}, arguments...);
      }
    }
#endif
  }

  template <class Op, class... Arguments>
  COSTATE_HD void for_each_row(Op op, const Arguments&... arguments) const {
    for_each_index(lanes_, op, arguments...);
  }

  template <class Op, class... Arguments>
  COSTATE_HD void for_each_index(int count, Op op, const Arguments&... arguments) const {
    for (int i = 0; i < count; ++i) op(i, arguments...);
  }

  template <class Op, class... Arguments>
  COSTATE_HD void once(Op op, Arguments&... arguments) const {
    op(arguments...);
  }

  template <class Op, class... Arguments>
  [[nodiscard]] COSTATE_HD bool any_row(Op op, const Arguments&... arguments) const {
    bool any = false;
#ifndef __CUDA_ARCH__
    for (int row = 0; row < lanes_ && !any; ++row) any = op(row, arguments...);
    if (seat_ != nullptr) any = seat_->anywhere(any);
#endif
    return any;
  }
  template <class... Arguments>
  [[nodiscard]] COSTATE_HD bool maybe_any_row(const Arguments&... arguments) const {
    return seat_ != nullptr || any_row(arguments...);
  }
  template <class... Arguments>
  [[nodiscard]] COSTATE_HD bool continues(int /*round*/, const Arguments&... arguments) const {
    return any_row(arguments...);
  }
  COSTATE_HD void cut() const {}

  [[nodiscard]] COSTATE_HD double* mailbox() const {
#ifndef __CUDA_ARCH__
    if (seat_ != nullptr) return seat_->mailbox();
#endif
    return nullptr;
  }
  COSTATE_HD void meet([[maybe_unused]] Topic topic, [[maybe_unused]] int count) const {
#ifndef __CUDA_ARCH__
    seat_->meet(topic, count);
#endif
  }

  template <class T, class Op, class... Arguments>
  COSTATE_HD void sum_features(Tile<T> sums, int features, Op op, Arguments... arguments) const {
#ifndef __CUDA_ARCH__
    for (int row = 0; row < lanes_; row += Pack<T>::width) {
      Pack<T> sum = 0;
      for (int feature = 0; feature < features; ++feature) {
        sum += op(Site<Pack<T>>{feature, row}, arguments...);
      }
      sums[Site<Pack<T>>{0, row}] = sum;
    }
#endif
  }

  template <class T>
  COSTATE_HD void multiply(Channels<T> out, MatrixView<const T> weights, Channels<T> in) const {
#ifndef __CUDA_ARCH__
    multiply_into(weights, in[0], in.columns(), StoreInTile<T>{out[0]});
#endif
  }

  template <class T>
  COSTATE_HD void add_outer_products(MatrixView<T> sums, Channels<T> left, Channels<T> right,
                                     Tile<T> weights) const {
#ifndef __CUDA_ARCH__
    detail::add_outer_products(sums, left, right, weights);
#endif
  }

  template <class T>
  COSTATE_HD void add_row_sums(MatrixView<T> sums, Tile<T> tile, Tile<T> weights) const {
#ifndef __CUDA_ARCH__
    detail::add_row_sums(sums, tile, weights, lanes_);
#endif
  }

 private:
  int lanes_;
  Seat* seat_;
};

static_assert(NetworkTeam<CpuTeam>);

}  // namespace costate::detail::inline COSTATE_VECTOR_ABI
