#pragma once

// Which kernels a model gets, how large its tiles are, and what a block keeps in shared memory.
// None of it depends on the number of GPUs.

#include <costate/cuda/config.hpp>
#include <costate/cuda/resident/resident_layout.hpp>
#include <costate/matrix.hpp>
#include <costate/sharding/calls/workload.hpp>
#include <costate/tile/arena.hpp>

#include <algorithm>
#include <bit>
#include <vector>

namespace costate::detail {

inline constexpr int warp_size = 32;
inline constexpr int block_threads = 128;
/// More blocks than this on a multiprocessor would leave their products too few registers.
inline constexpr int most_resident_blocks = 2;
/// A product stages this many columns of its input at a time; a sum of outer products stages
/// `panel_rows` features of each factor, a warp's worth of columns at a time.
inline constexpr int staged_columns = 64;
inline constexpr int panel_rows = 64;
inline constexpr int panel_stride = warp_size + 4;

/// Tensor cores multiply squares of this side, `tensor_depth` terms at a time. They read four rows
/// of the input at once, and the stride puts those in different banks.
inline constexpr int tensor_side = 16;
inline constexpr int tensor_depth = 8;
inline constexpr int tensor_stride = staged_columns + 8;

/// A product with at most this many features on one side takes thread tiles of one row.
inline constexpr int narrow_features = 8;

/// A matrix in shared memory. It is padded with zeros as far as a warp's tile can reach, and its
/// stride is an odd number of vectors of four, which puts neighbouring rows in different banks.
struct PackedMatrix {
  MatrixPlace source;
  int at;  // In bytes.
  int stride;
};

/// A block's shared memory: room to stage operands, a table of the matrices, the matrices, and
/// then as much of its workspace as fits. The resident kernel has a ResidentLayout before that.
struct SharedLayout {
  int squares_at = 0;  // A square for each warp, if tensor cores are used.
  int table_at = 0;
  int matrix_count = 0;
  int arena_at = 0;
  int arena_bytes = 0;

  [[nodiscard]] COSTATE_HD int bytes() const { return arena_at + arena_bytes; }
};

/// The least that any of the GPUs offers, so that all of them take the same path.
struct GpuLimits {
  int per_block;
  int per_multiprocessor;
  int architecture;  // The older of a GPU's own and of that which its kernels are compiled for.
};

class KernelPlan {
 public:
  KernelPlan(const Workload& workload, GpuLimits limits, cuda::Kernels wanted, bool tf32)
      : network_(workload.traits.network),
        lock_step_(workload.traits.lock_step),
        own_tile_rows_(workload.gpu_tile_rows),
        tf32_(tf32 && workload.scalar_bytes == sizeof(float)) {
    for (const MatrixPlace& matrix : workload.matrices)
      widest_ = std::max({widest_, matrix.rows, matrix.columns});
    if (workload.traits.streamed) {
      require(wanted != cuda::Kernels::fused,
              "The host must drive flow matching, image flows, models of layers, and lock-step or "
              "hand-written dynamics, and networks under a stiff method, so they cannot be fused. "
              "Choose the automatic or the layered kernels.");
      layered_ = true;
      return;
    }
    if (!network_) {
      layout_.arena_bytes = 12 << 10;
      return;
    }
    limits.per_block -= static_bytes;
    if (wanted == cuda::Kernels::automatic && try_resident(workload, limits)) return;
    const std::size_t needed = pack(workload);
    const bool fits = needed + least_arena <= static_cast<std::size_t>(limits.per_block);
    require(fits || wanted != cuda::Kernels::fused, "The fused kernels need ",
            (needed + least_arena) >> 10, " KiB of shared memory for this model, but a block has ",
            limits.per_block >> 10, " KiB. Choose the automatic or the layered kernels.");
    layered_ = !fits || wanted == cuda::Kernels::layered;
    if (!layered()) fit_arena(static_cast<int>(needed), limits);
  }

  [[nodiscard]] bool layered() const { return layered_; }
  [[nodiscard]] bool resident() const { return resident_; }
  [[nodiscard]] const char* name() const {
    if (resident_) return "resident";
    return layered_ ? "layered" : "fused";
  }
  [[nodiscard]] bool tf32() const { return tf32_; }
  [[nodiscard]] const SharedLayout& layout() const { return layout_; }
  [[nodiscard]] const std::vector<PackedMatrix>& matrices() const { return matrices_; }
  /// The most features that a product takes in.
  [[nodiscard]] int widest() const { return widest_; }

  /// Larger tiles run more efficiently, but a batch should fill eight GPUs before they grow.
  [[nodiscard]] int tile_rows(Index batch_rows) const {
    if (own_tile_rows_ > 0) return own_tile_rows_;
    // Every tile has a stream and attends every all-reduce, so there are at most 16.
    if (lock_step_)
      return static_cast<int>(
          std::max<Index>(256, round_up(batch_rows, Index{16} * warp_size) / 16));
    if (resident()) return doubled_to_reach(batch_rows / 4096, ResidentLayout::side, warp_size);
    if (!layered()) return network_ && batch_rows >= 1 << 18 ? 2 * warp_size : warp_size;
    return doubled_to_reach(batch_rows / 32, 256, 2048);
  }

  [[nodiscard]] int lanes(int tile_rows) const {
    return round_up(tile_rows, resident() ? +ResidentLayout::side : warp_size);
  }
  /// Of a block of the fused or the resident kernel.
  [[nodiscard]] int threads(int lanes) const {
    if (resident()) return ResidentLayout::warps_for(widest_) * warp_size;
    return network_ ? block_threads : std::min(lanes, block_threads);
  }

 private:
  static constexpr int static_bytes = 768;     // For the kernel's own shared variables.
  static constexpr int least_arena = 6 << 10;  // For the driver's objects.
  static constexpr int most_arena = 16 << 10;  // More would come out of the L1 cache.

  static int doubled_to_reach(Index rows, Index least, Index most) {
    return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp(rows, least, most))));
  }

  bool try_resident(const Workload& workload, GpuLimits limits) {
    const int depth = workload.chain_depth;
    if (depth == 0 || depth > ResidentLayout::most_layers ||
        widest_ > ResidentLayout::most_features || workload.traits.piecewise ||
        workload.scalar_bytes != sizeof(float) || limits.architecture < 80)
      return false;
    int widths[ResidentLayout::most_layers + 1] = {workload.matrices[0].columns};
    for (int l = 0; l < depth; ++l)
      widths[l + 1] = workload.matrices[static_cast<std::size_t>(l)].rows;
    ResidentLayout network{};
    network.lay_out(widths, depth, std::min(workload.parts, +ResidentLayout::most_parts),
                    workload.differentiable);
    const int needed = round_up(network.bytes, int{Arena::alignment});
    if (needed + least_arena > limits.per_block) return false;
    resident_ = true;
    tf32_ = false;  // Its products keep all their digits.
    fit_arena(needed, limits);
    return true;
  }

  std::size_t pack(const Workload& workload) {
    const auto bytes = [&](int rows, int stride) {
      return round_up(static_cast<std::size_t>(rows) * static_cast<std::size_t>(stride) *
                          static_cast<std::size_t>(workload.scalar_bytes),
                      Arena::alignment);
    };
    std::size_t used =
        std::max(bytes(round_up(widest_, 4), staged_columns), bytes(2 * panel_rows, panel_stride));
    if (tf32_) {
      used = std::max(used, bytes(round_up(widest_, tensor_depth), tensor_stride));
      layout_.squares_at = static_cast<int>(used);
      used += bytes(block_threads / warp_size * tensor_side, tensor_side);
    }
    layout_.table_at = static_cast<int>(used);
    layout_.matrix_count = static_cast<int>(workload.matrices.size());
    used += round_up(workload.matrices.size() * sizeof(PackedMatrix), Arena::alignment);
    for (const MatrixPlace& matrix : workload.matrices) {
      // Tensor cores read a whole square's width of a transposed matrix, within its stride.
      const bool on_tensor_cores = tf32_ && matrix.columns > narrow_features;
      const int width = std::max(matrix.columns, on_tensor_cores ? tensor_side : 0);
      matrices_.push_back({matrix, static_cast<int>(used), round_up(width, 4) | 4});
      const int rows = round_up(matrix.rows, matrix.rows <= narrow_features ? 4 : warp_size);
      used += bytes(rows, matrices_.back().stride) + bytes(1, warp_size);
    }
    return used;
  }

  /// Blocks that share a multiprocessor hide each other's waits, which is worth more than a
  /// workspace in shared memory.
  void fit_arena(int needed, GpuLimits limits) {
    constexpr int reserved = 1024 + static_bytes;  // CUDA takes a KiB for each block.
    int room = 0;
    for (int blocks = most_resident_blocks; blocks > 0 && room < least_arena; --blocks)
      room = std::min(limits.per_multiprocessor / blocks - reserved, limits.per_block) - needed;
    layout_.arena_at = needed;
    layout_.arena_bytes = std::clamp(room, 0, most_arena);
  }

  bool network_;
  bool lock_step_;
  int own_tile_rows_;
  bool tf32_;
  bool layered_ = false;
  bool resident_ = false;
  int widest_ = 0;
  SharedLayout layout_;
  std::vector<PackedMatrix> matrices_;
};

}  // namespace costate::detail
