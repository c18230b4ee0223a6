#pragma once

// The stream of one tile on the layered path. Launches are first written down. At each cut, a run
// of them that has been seen before, to the last byte of every argument, is launched as a graph.
// A graph can therefore never be stale, and the code that queues the launches knows nothing of it.

#include <costate/cuda/layered/merged_steps.hpp>
#include <costate/cuda/runtime/plan.hpp>
#include <costate/cuda/runtime/runtime.hpp>
#include <costate/math.hpp>

#include <cublas_v2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <exception>
#include <initializer_list>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

namespace costate::detail {

inline void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError(message("cuBLAS could not ", action, ": ", cublasGetStatusString(status), "."));
}

/// The size of a block, in every kernel but the fused ones.
inline constexpr int stream_threads = 256;

inline void launch_now(const void* kernel, int blocks, void** arguments, cudaStream_t stream) {
  check(
      cudaLaunchKernel(kernel, static_cast<unsigned>(blocks), stream_threads, arguments, 0, stream),
      "launch a kernel");
}

/// c = op(a) op(b), or c += it, in cuBLAS's column-major terms.
struct Gemm {
  struct Factor {
    const void* data;
    int leading;
    bool transposed;
  };
  struct Result {
    void* data;
    int leading;
    bool adds;
  };
  Factor a;
  Factor b;
  Result c;
  int m;
  int n;
  int k;
  bool single;
};

class Queue {
 public:
  Queue(int device, int compute_capability, bool tf32)
      : device_(device), tf32_(tf32), stream_(make_stream(device)), workspace_(device) {
    const OnDevice on(device);
    cublasHandle_t handle = nullptr;
    check(cublasCreate(&handle), "start");
    blas_ = {handle, {device}};
    // With a workspace of its own, a stream's products repeat bit for bit and can be captured.
    const std::size_t bytes = std::size_t{compute_capability >= 9 ? 32U : 4U} << 20;
    workspace_.reserve(bytes, purpose::fixed);
    check(cublasSetStream(handle, stream()), "take a stream");
    check(cublasSetWorkspace(handle, workspace_.get(), bytes), "take a workspace");
  }

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }

  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), int blocks,
              const std::type_identity_t<Parameters>&... arguments) {
    if (blocks == 0) return;
    end_merging();
    write_command(reinterpret_cast<const void*>(kernel), blocks, arguments...);
  }

  void multiply(const Gemm& gemm) {
    if (!merged_.written.empty() && gemm.c.adds) return merged_.products.push_back(gemm);
    end_merging();
    write_command(nullptr, 0, gemm);
  }

  // The next few let an operation share the launch of those just before it, if they have its
  // kernel.

  using MergedKernel = void (*)(MergedSteps);

  struct Bytes {
    std::uintptr_t first;
    std::uintptr_t end;

    template <class T>
    Bytes(const T* values, int count)
        : first(reinterpret_cast<std::uintptr_t>(values)),
          end(reinterpret_cast<std::uintptr_t>(values + count)) {}
  };

  [[nodiscard]] bool can_join(MergedKernel kernel, Area area, std::size_t bytes) const {
    return merged_.kernel == kernel && merged_.steps.area == area &&
           merged_.steps.has_room_for(bytes);
  }

  /// Each block takes the steps one after another, on values of its own. The launch has the most
  /// blocks that any step asks for.
  template <class Step>
  void merge_in_turn(MergedKernel kernel, Area area, int blocks, int kind, const Step& step) {
    if (!can_join(kernel, area, sizeof step)) end_merging();
    merged_.kernel = kernel;
    merged_.steps.area = area;
    merged_.blocks = std::max(merged_.blocks, blocks);
    merged_.steps.add(kind, blocks, step);
  }

  /// Each step has blocks of its own, and reads nothing that another writes. A `second` kernel gets
  /// the same steps and blocks afterwards. Products that add to a gradient wait until the end of
  /// the launch, so that they do not break it up.
  template <class Step>
  void merge_side_by_side(MergedKernel kernel, MergedKernel second, int blocks, int kind,
                          const Step& step, std::initializer_list<Bytes> written) {
    const auto overlap = [](Bytes a, Bytes b) { return a.first < b.end && b.first < a.end; };
    if (!can_join(kernel, {}, sizeof step) ||
        std::ranges::find_first_of(written, merged_.written, overlap) != written.end())
      end_merging();
    merged_.kernel = kernel;
    merged_.second = second;
    merged_.blocks += blocks;
    merged_.written.insert(merged_.written.end(), written);
    merged_.steps.add(kind, blocks, step);
  }

  void end_merging() {
    if (merged_.kernel == nullptr) return;
    for (const MergedKernel kernel : {merged_.kernel, merged_.second}) {
      if (kernel != nullptr && merged_.blocks > 0)
        write_command(reinterpret_cast<const void*>(kernel), merged_.blocks, merged_.steps);
    }
    for (const Gemm& gemm : merged_.products) write_command(nullptr, 0, gemm);
    merged_.clear();
  }

  /// Where the launch that is being merged stops writing to some memory. Its start if it does not.
  [[nodiscard]] std::byte* end_of_writes_within(std::byte* memory, std::size_t bytes) const {
    const auto start = reinterpret_cast<std::uintptr_t>(memory);
    std::size_t used = 0;
    for (const auto& [first, end] : merged_.written) {
      if (first - start < bytes) used = std::max(used, end - start);
    }
    return memory + used;
  }

  /// Hands the stream all that has been written down.
  void flush() {
    end_merging();
    const auto known = graphs_.find(commands_);
    cudaGraphExec_t graph = known != graphs_.end() ? known->second.get() : nullptr;
    if (graph == nullptr && is_worth_a_graph()) graph = capture();
    if (graph != nullptr) {
      check(cudaGraphLaunch(graph, stream()), "launch a graph");
    } else {
      issue();
    }
    discard();
  }

  void discard() {
    merged_.clear();
    commands_.clear();
    command_count_ = 0;
  }

 private:
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  struct Command {
    static constexpr std::size_t most_arguments = 8;
    const void* kernel;  // Null for a Gemm.
    int blocks;
    unsigned argument_count;
    std::array<std::uint16_t, most_arguments> argument_bytes;
  };

  /// The launch that operations may still join.
  struct Merged {
    MergedKernel kernel = nullptr;
    MergedKernel second = nullptr;
    int blocks = 0;
    MergedSteps steps;
    std::vector<Bytes> written;  // By steps that are side by side.
    std::vector<Gemm> products;

    void clear() {
      kernel = second = nullptr;
      blocks = 0;
      steps = {};
      written.clear();
      products.clear();
    }
  };

  template <class Value>
  static constexpr auto stored_bytes =
      static_cast<std::uint16_t>(round_up(sizeof(Value), alignof(std::max_align_t)));

  template <class... Arguments>
  void write_command(const void* kernel, int blocks, const Arguments&... arguments) {
    static_assert(sizeof...(arguments) <= Command::most_arguments);
    write(Command{kernel, blocks, sizeof...(arguments), {stored_bytes<Arguments>...}});
    (write(arguments), ...);
    ++command_count_;
  }

  template <class Value>
  void write(Value value) {
    clear_padding(value);
    commands_.append(reinterpret_cast<const char*>(&value), sizeof value);
    commands_.append(stored_bytes<Value> - sizeof value, '\0');
  }

  /// The first run also lets cuBLAS load its kernels, which it should not do in a capture.
  bool is_worth_a_graph() {
    constexpr int fewest_commands = 8;
    constexpr std::size_t most_remembered = 4096;
    if (command_count_ < fewest_commands) return false;
    if (seen_.size() >= most_remembered) seen_.clear();
    return !seen_.insert(std::hash<std::string>{}(commands_)).second;
  }

  /// Null if another thread has spoilt the capture, as it does by synchronising the device.
  cudaGraphExec_t capture() {
    constexpr std::size_t most_graphs = 512;
    if (graphs_.size() >= most_graphs) graphs_.clear();
    cudaGraph_t captured = nullptr;
    check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal), "begin a capture");
    std::exception_ptr error;
    try {
      issue();
    } catch (...) {
      error = std::current_exception();
    }
    const cudaError_t ended = cudaStreamEndCapture(stream(), &captured);
    const Owned<cudaGraph_t, cudaGraphDestroy> owned(captured, {device_});
    if (ended == cudaErrorStreamCaptureInvalidated) {
      static_cast<void>(cudaGetLastError());
      return nullptr;
    }
    if (error) std::rethrow_exception(error);
    check(ended, "end a capture");
    cudaGraphExec_t graph = nullptr;
    check(cudaGraphInstantiate(&graph, captured, 0), "make a graph");
    return graphs_.emplace(commands_, Graph(graph, {device_})).first->second.get();
  }

  void issue() {
    for (char* at = commands_.data(); at != commands_.data() + commands_.size();) {
      const auto command = read<Command>(at);
      at += stored_bytes<Command>;
      std::array<void*, Command::most_arguments> arguments{};
      for (std::size_t i = 0; i < command.argument_count; ++i) {
        arguments.at(i) = at;
        at += command.argument_bytes.at(i);
      }
      if (command.kernel == nullptr) {
        issue(read<Gemm>(arguments[0]));
      } else {
        launch_now(command.kernel, command.blocks, arguments.data(), stream());
      }
    }
  }

  template <class Value>
  static Value read(const void* from) {
    Value value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }

  void issue(const Gemm& gemm) {
    if (tf32_) {
      // A narrow product has too few terms for its rounding to average out, and little to gain.
      const bool wide = std::min({gemm.m, gemm.n, gemm.k}) > narrow_features;
      check(cublasSetMathMode(blas_.get(), wide ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH),
            "choose its precision");
    }
    const auto call = [&]<class T>(auto routine, T one) {
      const T beta = gemm.c.adds ? 1 : 0;
      return routine(blas_.get(), gemm.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                     gemm.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, gemm.m, gemm.n, gemm.k, &one,
                     static_cast<const T*>(gemm.a.data), gemm.a.leading,
                     static_cast<const T*>(gemm.b.data), gemm.b.leading, &beta,
                     static_cast<T*>(gemm.c.data), gemm.c.leading);
    };
    check(gemm.single ? call(cublasSgemm, 1.0F) : call(cublasDgemm, 1.0), "multiply");
  }

  int device_;
  bool tf32_;
  Stream stream_;
  Buffer workspace_;
  Owned<cublasHandle_t, cublasDestroy> blas_;
  Merged merged_;
  std::string commands_;
  int command_count_ = 0;
  std::unordered_set<std::size_t> seen_;
  std::unordered_map<std::string, Graph> graphs_;
};

}  // namespace costate::detail
