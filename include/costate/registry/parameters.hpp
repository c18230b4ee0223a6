#pragma once

#include <costate/errors.hpp>
#include <costate/math.hpp>
#include <costate/matrix.hpp>
#include <costate/registry/param.hpp>
#include <costate/registry/solve_mark.hpp>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace costate {

enum class Role : std::uint8_t {
  trained,  ///< Has a gradient, and optimisers move it.
  frozen,   ///< Keeps its values until it is thawed.
  state,    ///< Never trained, such as a running mean; whoever registered it updates it.
};

struct ParameterBlock {
  std::string name;
  std::vector<Index> shape;  ///< Empty for a scalar. Values are in row-major order.
  Param handle;
  Role role = Role::trained;
};

namespace detail {

inline std::uint32_t new_registry_id() {
  // Starting from the counter's address keeps two shared libraries from issuing the same numbers.
  static std::atomic<std::uint32_t> count{0};
  const auto start = static_cast<std::uint32_t>(std::hash<const void*>{}(&count));
  return (start * 2654435761U + 2 * count++) | 1U;
}

/// The names and shapes of a registry. Gradients share it, and from then on it is replaced and
/// never edited.
struct Layout {
  std::uint32_t registry = new_registry_id();
  std::vector<ParameterBlock> blocks;
  std::map<std::string, Param, std::less<>> by_name;
  int size = 0;

  [[nodiscard]] const ParameterBlock& at(Param handle, const char* operation) const {
    require(handle.registry == registry && static_cast<std::size_t>(handle.block) < blocks.size(),
            operation, ": these Parameters did not issue that Param. ",
            describe(Status::foreign_parameter).remedy);
    return blocks[static_cast<std::size_t>(handle.block)];
  }
};

template <class T>
struct Snapshot;

}  // namespace detail

/// Everything that dynamics may be differentiated by: named blocks of values. A block is either
/// owned, or bound to an array that stays in the caller's hands.
template <class T>
class Parameters {
  static_assert(detail::Real<T>, "Parameters hold float or double");

 public:
  Parameters() = default;
  // A copy would share its bound arrays and not its owned ones.
  Parameters(const Parameters&) = delete;
  Parameters& operator=(const Parameters&) = delete;
  Parameters(Parameters&&) noexcept = default;
  Parameters& operator=(Parameters&&) noexcept = default;
  ~Parameters() = default;

  /// Registers a scalar.
  Param add(std::string name, double value, Role role = Role::trained) {
    return add(std::move(name), {}, Vector<T>::Constant(1, static_cast<T>(value)), role);
  }

  /// Registers a copy of an Eigen vector or matrix.
  template <class Derived>
  Param add(std::string name, const Eigen::DenseBase<Derived>& values, Role role = Role::trained) {
    std::vector<Index> shape{values.rows(), values.cols()};
    if (Derived::IsVectorAtCompileTime) shape = {values.size()};
    return add(std::move(name), std::move(shape), values, role);
  }

  /// Registers a copy of `values`, taken in row-major order, as a tensor of the given shape.
  template <class Derived>
  Param add(std::string name, std::vector<Index> shape, const Eigen::DenseBase<Derived>& values,
            Role role = Role::trained) {
    Index count = 1;
    for (const Index extent : shape) count *= extent;
    detail::require(count == values.size(), "Parameters::add: the shape of '", name, "' holds ",
                    count, " values, but ", values.size(), " were given.");
    Storage storage{flatten(values), nullptr};
    return append({std::move(name), std::move(shape), {}, role}, count, std::move(storage));
  }

  /// Registers `count` values that stay at `values`. Each solve reads them afresh and optimisers
  /// write to them, so the array must outlive every use of this object and of its paths.
  Param bind(std::string name, T* values, Index count, Role role = Role::trained) {
    detail::require(values != nullptr, "Parameters::bind: the array of '", name, "' is null.");
    for (const ParameterBlock& other : blocks()) {
      const T* const begin = store_->data(other.handle);
      const bool overlap = std::less<>{}(values, begin + other.handle.size) &&
                           std::less<>{}(begin, values + std::max<Index>(count, 0));
      detail::require(!overlap, "Parameters::bind: '", name, "' overlaps '", other.name,
                      "'. To tie weights, use one Param in both places.");
    }
    return append({std::move(name), {count}, {}, role}, count, {{}, values});
  }
  Param bind(std::string name, std::span<T> values, Role role = Role::trained) {
    return bind(std::move(name), values.data(), std::ssize(values), role);
  }

  /// The values of a block, in row-major order. `.value()` gives a scalar's. Dynamics, events and
  /// losses must read a trained block through their argument `p` instead.
  Eigen::Map<const Vector<T>> operator[](Param handle) const {
    return {values_of(handle), handle.size};
  }

  template <class Derived>
  void set(Param handle, const Eigen::DenseBase<Derived>& values) {
    const ParameterBlock& target = block(handle);
    detail::require(values.size() == handle.size, "Parameters::set: '", target.name, "' holds ",
                    handle.size, " values, but ", values.size(), " were given.");
    const bool is_flat = values.rows() == 1 || values.cols() == 1;
    detail::require(is_flat || target.shape.size() != 2 || values.rows() == target.shape[0],
                    "Parameters::set: '", target.name, "' has another shape than ", values.rows(),
                    " x ", values.cols(), ".");
    if constexpr (Derived::ColsAtCompileTime == 1) {
      edit(handle) = values.derived().matrix().template cast<T>();
    } else {
      edit(handle) = flatten(values);
    }
  }
  void set(Param handle, double value) { set(handle, Eigen::Matrix<double, 1, 1>(value)); }

  /// The values of a block, to be changed in place.
  Eigen::Map<Vector<T>> edit(Param handle) { return {values_of(handle), handle.size}; }

  void freeze(Param handle) { change_role(handle, Role::frozen); }
  void thaw(Param handle) { change_role(handle, Role::trained); }

  [[nodiscard]] Param find(std::string_view name) const {
    const auto found = store_->layout->by_name.find(name);
    detail::require(found != store_->layout->by_name.end(), "Parameters::find: no block is named '",
                    name, "'.");
    return found->second;
  }

  [[nodiscard]] const ParameterBlock& block(Param handle) const {
    return store_->layout->at(handle, "Parameters");
  }
  [[nodiscard]] const std::vector<ParameterBlock>& blocks() const { return store_->layout->blocks; }
  /// The number of values in all blocks.
  [[nodiscard]] Index size() const { return store_->layout->size; }

 private:
  friend struct detail::Snapshot<T>;

  struct Storage {
    Vector<T> owned;
    T* bound;
  };

  // Shared with solved paths, which check at backward() that the values are still the same.
  struct Store {
    std::shared_ptr<detail::Layout> layout = std::make_shared<detail::Layout>();
    std::vector<Storage> storage;

    T* data(Param handle) {
      Storage& block = storage[static_cast<std::size_t>(handle.block)];
      return block.bound != nullptr ? block.bound : block.owned.data();
    }
  };

  [[nodiscard]] T* values_of(Param handle) const {
    const ParameterBlock& found = block(handle);
    detail::require(found.role != Role::trained || !detail::SolveMark::is_on(handle.registry),
                    "Parameters: the trained block '", found.name,
                    "' was read from the captured Parameters during a solve, so its gradient would "
                    "miss that use. Read it through the argument p, as p[handle] or p(handle, i), "
                    "or freeze it.");
    return store_->data(found.handle);
  }

  template <class Derived>
  static Vector<T> flatten(const Eigen::DenseBase<Derived>& values) {
    const Matrix<T> rows = values.derived().matrix().template cast<T>();
    return Eigen::Map<const Vector<T>>(rows.data(), rows.size());
  }

  Param append(ParameterBlock added, Index count, Storage storage) {
    detail::require(!added.name.empty(), "Parameters: a block needs a name.");
    detail::require(!store_->layout->by_name.contains(added.name), "Parameters: '", added.name,
                    "' is registered already. To tie weights, use its Param in both places.");
    detail::require(count > 0 && count <= std::numeric_limits<int>::max() - size(), "Parameters: '",
                    added.name, "' has ", count,
                    " values; a block needs at least one, and all together fewer than 2^31.");
    detail::Layout& layout = own_layout();
    added.handle = {layout.registry, static_cast<int>(layout.blocks.size()), layout.size,
                    static_cast<int>(count)};
    layout.size += added.handle.size;
    layout.by_name.emplace(added.name, added.handle);
    layout.blocks.push_back(std::move(added));
    store_->storage.push_back(std::move(storage));
    return blocks().back().handle;
  }

  void change_role(Param handle, Role role) {
    detail::require(block(handle).role != Role::state, "Parameters: '", block(handle).name,
                    "' is state, which is neither frozen nor trained.");
    if (block(handle).role == role) return;
    own_layout().blocks[static_cast<std::size_t>(handle.block)].role = role;
  }

  detail::Layout& own_layout() {
    if (store_->layout.use_count() > 1)
      store_->layout = std::make_shared<detail::Layout>(*store_->layout);
    return *store_->layout;
  }

  std::shared_ptr<Store> store_ = std::make_shared<Store>();
};

}  // namespace costate
