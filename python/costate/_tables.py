"""Arrays and data frames, in the form in which the program's commands take their rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import UsageError
from .lib import _core

Column = tuple[NDArray[np.float64], list[str]]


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
        return replace(self, values=self.values[indices])

    def beside(self, other: "Table") -> "Table":
        """The columns of both, which must both have names or both have none."""
        values = np.hstack([self.values, other.values])
        return Table(values, self.names + other.names, self.labels + other.labels, self.image_shape)


def _is_missing(cell: object) -> bool:
    # pandas' NA is neither equal nor unequal to itself.
    return cell is None or type(cell).__name__ in ("NAType", "NaTType") or cell != cell


def _column_of(column: Any, what: str, categories_are_labels: bool) -> Column:
    """The values of one column, and its labels if it has any."""
    # Arrow would give NumPy one of the labels for a null.
    has_nulls = hasattr(column, "to_pylist") and column.null_count > 0
    cells = np.array(column.to_pylist(), dtype=object) if has_nulls else np.asarray(column)
    if cells.ndim != 1:
        raise UsageError(f"{what} holds several values in a cell. Give each a column of its own.")
    numeric = cells.dtype.kind in "biuf"
    is_category = str(getattr(column, "dtype", "")) == "category"
    is_category = is_category and (categories_are_labels or not numeric)
    if numeric and not is_category:
        return cells.astype(np.float64), []
    if not numeric and cells.dtype.kind not in "OUT":
        raise UsageError(f"{what} has the type {cells.dtype}. Convert it to real numbers.")
    if cells.dtype.kind == "b":
        cells = cells.astype(int)
    present = np.array([not _is_missing(cell) for cell in cells], dtype=bool)
    values = np.full(len(cells), np.nan)
    if is_category or any(isinstance(cell, str) for cell in cells):
        codes: dict[str, int] = {}
        values[present] = [codes.setdefault(str(cell), len(codes)) for cell in cells[present]]
        return values, list(codes)
    try:
        values[present] = cells[present].astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{what} holds neither numbers nor text: {error}.") from None
    return values, []


def _table_from(columns: list[Column], names: list[str], what: str) -> Table:
    if not columns:
        raise UsageError(f"{what} has no columns.")
    return Table(np.column_stack([own for own, _ in columns]), names, [own for _, own in columns])


def _from_frame(frame: Any, what: str, keep: Sequence[str], categories_are_labels: bool) -> Table:
    keys = list(getattr(frame, "column_names", frame.columns))
    # A frame's default numbering is no set of names, and nor is the empty name of a series.
    named = keys not in (list(range(len(keys))), [""])
    wanted = set(map(_core.folded, keep))
    keys = [key for key in keys if named and _core.folded(str(key)) in wanted] or keys
    if len(set(map(str, keys))) < len(keys):
        raise UsageError(f"{what} has two columns of the same name. Rename one.")
    columns = [
        _column_of(frame[key], f"{what}: column {key!r}", categories_are_labels) for key in keys
    ]
    return _table_from(columns, list(map(str, keys)) if named else [], what)


def _from_array(data: Any, what: str) -> Table:
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    array = np.asarray(data)
    if array.dtype.kind == "U":  # NumPy makes text of the numbers in a list that holds both.
        array = np.asarray(data, dtype=object)
    if not 1 <= array.ndim <= 4:
        found = f"has the shape {array.shape}" if array.ndim else f"is a {type(data).__name__}"
        raise UsageError(f"{what} {found}. Give an array or a data frame, with a row a sample.")
    image_shape = [1, *array.shape[1:]][-3:] if array.ndim > 2 else []
    array = array.reshape(len(array), int(np.prod(array.shape[1:])))
    if array.dtype.kind in "biuf":
        values = np.ascontiguousarray(array, dtype=np.float64)
        return Table(values, [], [[]] * array.shape[1], image_shape)
    columns = [_column_of(own, f"{what}: column {i}", False) for i, own in enumerate(array.T)]
    return _table_from(columns, [], what)


def table_of(
    data: Any, what: str, keep: Sequence[str] = (), categories_are_labels: bool = False
) -> Table:
    """Reads an array, a data frame or a series.

    If a frame has any of the columns to `keep`, it reads only those. `categories_are_labels` holds
    for numbers that pandas keeps as a category.
    """
    if isinstance(data, Table):
        return replace(data)
    if hasattr(data, "to_frame"):
        data = data.to_frame()
    if hasattr(data, "columns"):
        return _from_frame(data, what, keep, categories_are_labels)
    return _from_array(data, what)
