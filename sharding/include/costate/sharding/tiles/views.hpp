#pragma once

// The rows of a batch as a tile reaches them: by their place in the whole batch, in memory that
// may hold only one worker's part of it.

#include <costate/config.hpp>
#include <costate/matrix.hpp>
#include <costate/tile/mirrored.hpp>

namespace costate::detail {

/// With stride 0, every row is the same.
template <class T>
struct RowsView {
  T* data = nullptr;
  Index stride = 0;
  Index first = 0;  // The row that `data` begins with.
  int columns = 0;

  [[nodiscard]] COSTATE_HD T* row(Index index) const { return data + (index - first) * stride; }
};

/// Makes room in a device's `memory` for rows that are to end up in `values`.
template <class Memory, class T>
RowsView<T> output_to(Memory& memory, Matrix<T>& values) {
  return memory.output(values.data(), static_cast<int>(values.cols()));
}

/// Rows of floats or of doubles, read as doubles.
struct AnyRowsView {
  const void* data = nullptr;
  Index stride = 0;
  Index first = 0;
  bool single = false;

  struct Row {
    const void* data;
    Index start;
    bool single;

    COSTATE_HD double operator[](int i) const {
      return single ? static_cast<const float*>(data)[start + i]
                    : static_cast<const double*>(data)[start + i];
    }
  };

  [[nodiscard]] COSTATE_HD Row row(Index index) const {
    return {data, (index - first) * stride, single};
  }
};

/// Takes rows into a device's `memory` that are known to be of type T.
template <class T, class Memory, class Storage>
RowsView<const T> input_from(Memory& memory, const Storage& rows) {
  const AnyRowsView view = memory.input(rows);
  return {static_cast<const T*>(view.data), view.stride, view.first,
          static_cast<int>(rows.columns)};
}

}  // namespace costate::detail
