"""Makes the one table that a command takes of X, its conditions and its weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._commands import CONDITIONS, DATA
from ._errors import UsageError
from ._tables import Table, table_of
from .lib import _core


def _invented(what: str, count: int) -> list[str]:
    """The names of columns that have none, beside others that have."""
    return [f"{'x' if what == DATA else 'c'}{i}" for i in range(count)]


def _joined(table: Table, more: Table) -> tuple[Table, list[str]]:
    """Both side by side, and the words by which a flag chooses the columns of `more`."""
    if len(more.values) != len(table.values):
        raise UsageError(
            f"X has {len(table.values)} rows, but its conditions or weights have "
            f"{len(more.values)}."
        )
    if table.names or more.names:
        table.names = table.names or _invented(DATA, table.width)
        more.names = more.names or _invented(CONDITIONS, more.width)
    if shared := set(table.names) & set(more.names):
        raise UsageError(f"Column {min(shared)!r} is in both X and its conditions.")
    both = table.beside(more)
    # A flag would split these names.
    if more.names and not any("," in name or name.startswith("[") for name in more.names):
        return both, more.names
    places = [str(table.width + i + 1) for i in range(more.width)]
    if set(places) & set(both.names):
        raise UsageError("A condition has a comma or a bracket in its name. Rename it.")
    return both, places


def _listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.split(",")
    return [] if value is None else list(value)


def for_training(X: Any, conditions: Any, weights: Any, options: dict[str, Any]) -> Table:
    """It also sets those of the `options` that choose columns of the table."""
    chosen = _listed(options["columns"])
    table = table_of(X, DATA, list(map(str, chosen)))
    if chosen and not table.names:
        raise UsageError("The option `columns` needs a data frame with names. Slice an array.")
    if conditions is not None:
        given = table_of(conditions, CONDITIONS, categories_are_labels=True)
        table, options["condition"] = _joined(table, given)
        options["categories"] = _categories(given, options["condition"], options["categories"])
    if weights is not None:
        column = table_of(weights, "sample_weight")
        if column.width != 1:
            raise UsageError(f"sample_weight has {column.width} columns, but needs one.")
        if not column.names or not table.names or column.names[0] in table.names:
            column.names = ["sample_weight"] if table.names else []
        table, options["weights"] = _joined(table, column)
    return table


def _categories(given: Table, words: list[str], chosen: Any) -> list[str]:
    """The words for the `chosen` conditions, which are names or indices from 0."""
    result = []
    for own in _listed(chosen):
        index = given.names.index(str(own)) if str(own) in given.names else own
        if index not in range(given.width):
            raise UsageError(f"`categories`: {own!r} is no name or index of a condition.")
        if np.any(np.abs(given.values[:, index]) > 2**53):
            raise UsageError(f"`categories`: {own!r} has too many digits. Convert it to text.")
        result.append(words[index])
    return result


def _fitted_to(data: Any, what: str, names: Sequence[str], count: int) -> Table:
    """Reads the model's columns. If they cannot be found by name, they are in its order."""
    table = table_of(data, what, names)
    has_names = names and (list(names) != _invented(what, count) or set(names) <= set(table.names))
    if not (table.names and has_names):
        if table.width != count:
            raise UsageError(f"{what} has {table.width} columns, but the model takes {count}.")
        table.names = list(names)
    return table


def conditions_for(model: _core.Model, conditions: Any) -> Table:
    names = model.names[model.features :]
    if model.conditions == 0:
        raise UsageError("The model has no conditions.")
    if conditions is None:
        listed = ", ".join(map(repr, names)) or f"{model.conditions} of them"
        raise UsageError(f"The model has conditions: {listed}. Pass `conditions`.")
    return _fitted_to(conditions, CONDITIONS, names, model.conditions)


def for_scoring(model: _core.Model, X: Any, conditions: Any) -> tuple[Table, dict[str, Any]]:
    """The table, and the options that say where its columns are."""
    options: dict[str, Any] = {"columns": list(range(1, model.features + 1))}
    features = model.names[: model.features]
    if conditions is None and model.conditions == 0:
        table = _fitted_to(X, DATA, features, model.features)
    elif conditions is None and model.names and (table := table_of(X, DATA, model.names)).names:
        pass  # The frame holds the conditions too.
    else:
        given = conditions_for(model, conditions)
        table, options["condition"] = _joined(_fitted_to(X, DATA, features, model.features), given)
    return table, {} if model.names else options
