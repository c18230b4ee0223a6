#include <cmath>

#include "api/communicator.hpp"

namespace gpusim {
namespace {

template <class Visit>
auto with_type(ncclDataType_t type, Visit visit) {
  switch (type) {
    case ncclInt8:
      return visit(std::int8_t{});
    case ncclUint8:
      return visit(std::uint8_t{});
    case ncclInt32:
      return visit(std::int32_t{});
    case ncclUint32:
      return visit(std::uint32_t{});
    case ncclInt64:
      return visit(std::int64_t{});
    case ncclUint64:
      return visit(std::uint64_t{});
    case ncclFloat32:
      return visit(float{});
    case ncclFloat64:
      return visit(double{});
    default:
      unsupported("NCCL data type ", type);
  }
}

template <class T>
T combine(ncclRedOp_t operation, T a, T b) {
  const bool a_is_nan = std::isnan(static_cast<double>(a));  // Max and min drop a NaN.
  switch (operation) {
    case ncclSum:
    case ncclAvg:
      return static_cast<T>(a + b);
    case ncclProd:
      return static_cast<T>(a * b);
    case ncclMax:
      return a_is_nan || b > a ? b : a;
    case ncclMin:
      return a_is_nan || b < a ? b : a;
    default:
      unsupported("NCCL operator ", operation);
  }
}

}  // namespace

std::size_t element_size(ncclDataType_t type) {
  return with_type(type, [](auto value) { return sizeof value; });
}

// As in a ring, each part of the buffer starts its round at another rank. The order of a sum
// therefore depends on the number of ranks and on the place in the buffer.
std::vector<std::byte> reduce(const Signature& signature,
                              const std::vector<const std::byte*>& inputs, std::size_t first,
                              std::size_t total) {
  return with_type(signature.type, [&]<class T>(T) {
    const std::size_t ranks = inputs.size();
    std::vector<std::byte> result(signature.count * sizeof(T));
    for (std::size_t i = 0; i < signature.count; ++i) {
      T sum{};
      for (std::size_t hop = 0; hop < ranks; ++hop) {
        T term{};
        std::memcpy(
            &term,
            inputs[((first + i) * ranks / total + 1 + hop) % ranks] + (first + i) * sizeof(T),
            sizeof term);
        sum = hop == 0 ? term : combine(signature.operation, sum, term);
      }
      if (signature.operation == ncclAvg) sum = static_cast<T>(sum / static_cast<T>(ranks));
      std::memcpy(&result[i * sizeof(T)], &sum, sizeof sum);
    }
    return result;
  });
}

}  // namespace gpusim
