"""Arrays and data frames, in the form in which the program's commands take their rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import UsageError


@dataclass
class Table:
    """Rows of numbers, in which NaN is a missing value. A label is its index in `labels`."""

    values: NDArray[np.float64]
    names: list[str]  # Empty if the columns have none.
    labels: list[list[str]]  # For each column. Empty for one of numbers.
    image_shape: list[int] = field(default_factory=list)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def rows(self, indices: NDArray[np.int64]) -> "Table":
        return Table(self.values[indices], self.names, self.labels, self.image_shape)

    def beside(self, other: "Table") -> "Table":
        """The columns of both, which must both have names or both have none."""
        return Table(
            np.hstack([self.values, other.values]),
            self.names + other.names,
            self.labels + other.labels,
            self.image_shape,
        )


def _is_missing(cell: object) -> bool:
    # pandas' NA is neither equal nor unequal to itself.
    return cell is None or str(type(cell).__name__) in ("NAType", "NaTType") or cell != cell


def _column_of(cells: NDArray[Any], what: str) -> tuple[NDArray[np.float64], list[str]]:
    """The values of one column, and its labels if it holds text."""
    if cells.dtype.kind in "biuf":
        return cells.astype(np.float64), []
    if cells.dtype.kind not in "OUT":
        raise UsageError(f"{what} has the type {cells.dtype}. Convert it to real numbers.")
    present = np.array([not _is_missing(cell) for cell in cells], dtype=bool)
    values = np.full(len(cells), np.nan)
    if not any(isinstance(cell, str) for cell in cells):
        try:
            values[present] = cells[present].astype(np.float64)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{what} holds neither numbers nor text: {error}.") from None
        return values, []
    codes: dict[str, int] = {}
    values[present] = [codes.setdefault(str(cell), len(codes)) for cell in cells[present]]
    return values, list(codes)


def table_of(data: Any, what: str, keep: set[str] | None = None) -> Table:
    """Reads an array, a data frame or a series. Of a frame, it may `keep` only some columns."""
    if isinstance(data, Table):
        return replace(data)
    if hasattr(data, "to_frame"):
        data = data.to_frame()
    if hasattr(data, "columns") and not callable(data.columns):
        names = list(getattr(data, "column_names", data.columns))
        if len(set(names)) < len(names):
            raise UsageError(f"{what} has two columns of the same name. Rename one.")
        if keep is not None and keep <= set(names):
            names = [name for name in names if name in keep]
        columns = [np.asarray(data[name]) for name in names]
        labels = [f"{what}: column {name!r}" for name in names]
        # As in scikit-learn, a frame's default numbering is no set of names.
        names = [str(name) for name in names] if any(isinstance(n, str) for n in names) else []
    else:
        if np.ma.isMaskedArray(data):
            data = np.ma.filled(data.astype(np.float64), np.nan)
        # NumPy would turn the numbers in a list that also holds text into text.
        array = np.asarray(data)
        if array.dtype.kind == "U":
            array = np.asarray(data, dtype=object)
        if not 1 <= array.ndim <= 4:
            raise UsageError(
                f"{what} has the shape {array.shape}, but needs a row for each sample."
            )
        image_shape = [1, *array.shape[1:]][-3:] if array.ndim > 2 else []
        array = array.reshape(len(array), int(np.prod(array.shape[1:])))
        if array.dtype.kind in "biuf":
            values = np.ascontiguousarray(array, dtype=np.float64)
            return Table(values, [], [[]] * array.shape[1], image_shape)
        names, columns = [], list(array.T)
        labels = [f"{what}: column {i}" for i in range(len(columns))]
    if not columns:
        raise UsageError(f"{what} has no columns.")
    read = [_column_of(cells, label) for cells, label in zip(columns, labels, strict=True)]
    return Table(np.column_stack([values for values, _ in read]), names, [own for _, own in read])
