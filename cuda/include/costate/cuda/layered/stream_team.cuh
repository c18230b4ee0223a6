#pragma once

// The team of the layered path: a host thread that turns each operation into a kernel or a cuBLAS
// call. Steps are proposed and accepted on the device; the host only learns when a loop has ended.

#include <costate/cuda/layered/convolution_kernels.cuh>
#include <costate/cuda/layered/tile_stream.hpp>
#include <costate/tile/tile_rank.hpp>

#include <cstdint>

namespace costate::detail {

// Shared code may call only host-device functions, so the operations pass for such, though only the
// host runs them. Hiding their bodies from the device's pass, as CpuTeam does, would leave the
// kernels out of it. An op is called only inside a kernel, where nvcc still checks it.
class StreamTeam {
 public:
  static constexpr bool has_packs = false;

  /// With a TileRank, the team is in lock-step with others.
  StreamTeam(TileStream& stream, int lanes, TileRank* tile_rank)
      : stream_(&stream), lanes_(lanes), tile_rank_(tile_rank) {}

  [[nodiscard]] COSTATE_HD int lanes() const { return lanes_; }
  /// The same team over another number of lanes, such as the pixels of its images.
  [[nodiscard]] StreamTeam over(int lanes) const {
    StreamTeam other(*stream_, lanes, nullptr);
    other.lanes_are_rows_ = false;
    return other;
  }

  /// For a caller's own launches, which then follow all of the team's.
  [[nodiscard]] cudaStream_t lend_stream() const {
    stream_->queue.flush();
    return stream_->queue.stream();
  }

  COSTATE_CALLS_HOST template <class T, class Op, class... Arguments>
  COSTATE_HD void for_each(int features, Op /*op*/, const Arguments&... arguments) const {
    using Call = Bound<Op, Arguments...>;
    const ForEachStep<T, Op, Arguments...> step{features, Call(arguments...)};
    if (features == 0 || merge<T>(features, step) || follow_convolution<T>(step)) return;
    stream_->queue.launch(each_tile_index<T, Call>, blocks_for_tile(features, lanes_), features,
                          lanes_, Call(arguments...));
  }

  COSTATE_CALLS_HOST template <class Op, class... Arguments>
  COSTATE_HD void for_each_index(int count, Op /*op*/, const Arguments&... arguments) const {
    using Call = Bound<Op, Arguments...>;
    stream_->queue.launch(each_index<Call>, blocks_for(count), count, Call(arguments...));
  }

  COSTATE_CALLS_HOST template <class Op, class... Arguments>
  COSTATE_HD void for_each_row(Op op, const Arguments&... arguments) const {
    const RowStep<Op, Arguments...> step{Bound<Op, Arguments...>(arguments...)};
    if (merge<float>(1, step) || merge<double>(1, step)) return;
    for_each_index(lanes_, op, arguments...);
  }

  COSTATE_CALLS_HOST template <class T, class Op, class... Arguments>
  COSTATE_HD void sum_features(Tile<T> sums, int features, Op /*op*/,
                               const Arguments&... arguments) const {
    using Call = Bound<Op, Arguments...>;
    if (merge<T>(features, SumStep<T, Op, Arguments...>{sums, features, Call(arguments...)}))
      return;
    stream_->queue.launch(sum_over_features<T, Call>, lanes_ / warp_size, sums, features,
                          Call(arguments...));
  }

  COSTATE_CALLS_HOST template <class T>
  COSTATE_HD void add_row_sums(MatrixView<T> sums, Tile<T> tile, Tile<T> weights) const {
    merge_into_gradient(blocks_for(std::int64_t{sums.rows} * warp_size),
                        RowSumStep<T>{sums, tile, weights, lanes_}, sums.data,
                        std::max(0, (sums.rows - 1) * sums.row_stride + 1));
  }

  COSTATE_CALLS_HOST template <class Op, class... Arguments>
  [[nodiscard]] COSTATE_HD bool any_row(Op /*op*/, const Arguments&... arguments) const {
    ask<Op>(single_question, /*restart=*/true, arguments...);
    const bool any = stream_->wait_for_yes_count(single_question) > 0;
    return anywhere(any);
  }

  template <class... Arguments>
  [[nodiscard]] COSTATE_HD bool maybe_any_row(const Arguments&... /*arguments*/) const {
    return true;
  }

  COSTATE_CALLS_HOST template <class Op, class States>
  [[nodiscard]] COSTATE_HD bool continues(int attempt, Op op, States states) const {
    if (tile_rank_ != nullptr) return any_row(op, states);
    ask<Op>(loop_question, attempt == 0, states);
    cut();
    PollSchedule& polls = stream_->polls;
    if (attempt == 0) polls.begin(states.identity());
    if (!polls.is_due(attempt)) return true;
    return polls.goes_on(attempt, stream_->wait_for_yes_count(loop_question));
  }

  COSTATE_CALLS_HOST template <class = void>
  COSTATE_HD void cut() const {
    stream_->queue.flush();
  }

  COSTATE_HD static void expect(auto /*tile*/, int /*features*/) {}

  template <class Op, class... Arguments>
  COSTATE_HD void once(Op op, Arguments&... arguments) const {
    op(arguments...);
  }

  COSTATE_CALLS_HOST template <class = void>
  [[nodiscard]] COSTATE_HD double* reduce_buffer() const {
    return tile_rank_ != nullptr ? tile_rank_->reduce_buffer() : nullptr;
  }

  COSTATE_CALLS_HOST template <class = void>
  COSTATE_HD void all_reduce(Reduction reduction, int count) const {
    queue_all_reduce(reduction, count);
  }

  // To cuBLAS, a tile is its transpose: a column a feature.

  COSTATE_CALLS_HOST template <class T>
  COSTATE_HD void multiply(WithTangents<T> out, MatrixView<const T> weights,
                           WithTangents<T> in) const {
    const bool by_rows = weights.column_stride == 1 && weights.row_stride >= weights.columns;
    const Gemm::Factor a{in.data, in.columns(), false};
    const Gemm::Factor b{weights.data, by_rows ? weights.row_stride : weights.column_stride,
                         !by_rows};
    const Gemm::Result c{out.data, out.columns(), /*adds=*/false};
    const Gemm gemm{a, b, c, in.columns(), weights.rows, weights.columns, sizeof(T) == 4};
    stream_->queue.multiply(gemm);
  }

  COSTATE_CALLS_HOST template <class T>
  COSTATE_HD void add_outer_products(MatrixView<T> sums, WithTangents<T> left,
                                     WithTangents<T> right, Tile<T> weights) const {
    const int count = sums.columns * right.columns();
    const WithTangents<T> weighted{stream_->stage<T>(count), right.count, right.lanes};
    merge_into_gradient(blocks_for_tile(sums.columns, lanes_),
                        WeighStep<T>{weighted, right, weights, sums.columns, lanes_}, weighted.data,
                        count);
    const Gemm::Factor a{weighted.data, right.columns(), true};
    const Gemm::Factor b{left.data, left.columns(), false};
    const Gemm::Result c{sums.data, sums.row_stride, /*adds=*/true};
    const Gemm gemm{a, b, c, sums.columns, sums.rows, left.columns(), sizeof(T) == 4};
    stream_->queue.multiply(gemm);
  }

  // Only layers call the next three, and the host always drives those.

  template <class T>
  void convolve(const Convolution<T>& product) const {
    const Planes<T> result = ConvolutionBlock<T>::result(product);
    stream_->queue.end_merging();
    stream_->queue.merge_in_turn(convolve_and_follow<T>, {result.features, result.all.lanes},
                                 ConvolutionBlock<T>::grid(product).blocks(), 0, product);
  }

  /// The values that `add_filter_gradient` stages. `columns` are those of one part.
  static int filter_gradient_room(int filters, int patch_rows, int columns) {
    const GradientSlices slices(filters, patch_rows, columns);
    return slices.count * slices.size();
  }

  template <class T>
  void add_filter_gradient(const FilterGradient<T>& terms) const {
    const Patches<T>& patches = terms.patches;
    const GradientSlices slices(terms.sums.count, patches.rows(),
                                patches.packing.part_size(patches.target.pixels()));
    const int room = slices.count * slices.size();
    const FilterGradientStep<T> step{terms, slices, stream_->stage<T>(room)};
    stream_->queue.merge_side_by_side(
        sum_filter_slices<T>, add_filter_slices<T>, slices.blocks(), 0, step,
        {{step.partial, room}, {terms.sums.weights, terms.sums.count * patches.rows()}});
  }

 private:
  // The next two are false if the operation needs a launch of its own.

  template <class T, class Step>
  [[nodiscard]] bool merge([[maybe_unused]] int features, [[maybe_unused]] const Step& step) const {
    if constexpr (constexpr int kind = RowSteps<T>::List::template kind<Step>; kind >= 0) {
      if (const int blocks = blocks_for_rows(features, lanes_); lanes_are_rows_ && blocks > 0) {
        stream_->queue.merge_in_turn(steps_on_rows<T>, {0, lanes_}, blocks, kind, step);
        return true;
      }
    }
    return false;
  }

  template <class T, class Step>
  [[nodiscard]] bool follow_convolution([[maybe_unused]] const Step& step) const {
    if constexpr (constexpr int kind = StepsAfterConvolution<T>::template kind<Step>; kind >= 0) {
      const Area area{step.features, lanes_};
      if (stream_->queue.can_join(convolve_and_follow<T>, area, sizeof step)) {
        stream_->queue.merge_in_turn(convolve_and_follow<T>, area, 0, kind, step);
        return true;
      }
    }
    return false;
  }

  template <class Step, class T>
  void merge_into_gradient(int blocks, const Step& step, const T* written, int count) const {
    stream_->queue.merge_side_by_side(steps_of_gradient<T>, nullptr, blocks,
                                      GradientSteps<T>::template kind<Step>, step,
                                      {{written, count}});
  }

  // COSTATE_CALLS_HOST does not cover the virtual calls in the next two.

  [[nodiscard]] bool anywhere(bool condition) const {
    return tile_rank_ != nullptr ? tile_rank_->anywhere(condition) : condition;
  }

  void queue_all_reduce(Reduction reduction, int count) const {
    stream_->queue.flush();
    tile_rank_->all_reduce(reduction, count);
  }

  template <class Op, class... Arguments>
  void ask(Question question, bool restart, const Arguments&... arguments) const {
    using Call = Bound<Op, Arguments...>;
    stream_->queue.launch(count_yes<Call>, 1, lanes_, restart,
                          stream_->yes_count.get<int>() + question,
                          stream_->yes_count_on_host.get<int>() + question, Call(arguments...));
  }

  TileStream* stream_;
  int lanes_;
  TileRank* tile_rank_;
  bool lanes_are_rows_ = true;  // So that all tiles agree on which block has which values.
};

static_assert(NetworkTeam<StreamTeam>);

}  // namespace costate::detail
