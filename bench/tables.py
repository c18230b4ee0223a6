"""The four tables on which densities are compared. docs/performance.md gives their sources."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import datasets

ROOT = Path(__file__).resolve().parent.parent


def is_test(count: int) -> NDArray[np.bool_]:
    return np.arange(1, count + 1) % 5 == 0


def airports() -> pd.DataFrame:
    return pd.read_csv(ROOT / "data/airports.csv")[["longitude", "latitude"]]


def cancer() -> pd.DataFrame:
    return datasets.load_breast_cancer(as_frame=True).data


def diamonds() -> pd.DataFrame:
    """Each value is spread over the step to which it was recorded, so that it has a density."""
    from plotnine import data

    steps = pd.Series(
        {"carat": 0.01, "depth": 0.1, "table": 1, "price": 1, "x": 0.01, "y": 0.01, "z": 0.01}
    )
    recorded = data.diamonds[steps.index]
    return recorded + steps.to_numpy() * np.random.default_rng(0).uniform(-0.5, 0.5, recorded.shape)


def patches() -> pd.DataFrame:
    """Test patches come from squares of the photographs that give no training patch."""
    count, side, square = 30_000, 5, 30
    squares = []
    for name in ("china.jpg", "flower.jpg"):
        grey = np.round(datasets.load_sample_image(name) @ [0.299, 0.587, 0.114])
        down, across = (length // square for length in grey.shape)
        grid = grey[: down * square, : across * square].reshape(down, square, across, square)
        squares.extend(grid.swapaxes(1, 2).reshape(-1, square, square))

    random = np.random.default_rng(0)
    places = square - side + 1
    rows = np.empty((count, side * side))
    for test in (False, True):
        own = np.flatnonzero(is_test(len(squares)) == test)
        targets = np.flatnonzero(is_test(count) == test)
        drawn = random.choice(len(own) * places**2, len(targets), replace=False)
        corners = zip(*np.unravel_index(drawn, (len(own), places, places)), strict=True)
        rows[targets] = [squares[own[k]][i : i + side, j : j + side].ravel() for k, i, j in corners]
    return pd.DataFrame(rows + random.uniform(size=rows.shape)).add_prefix("p")


TABLES: dict[str, Callable[[], pd.DataFrame]] = {
    make.__name__: make for make in (airports, cancer, diamonds, patches)
}


def write_table(name: str, folder: Path) -> tuple[Path, Path]:
    """Returns the files of the training rows and of the test rows."""
    table = TABLES[name]()
    test = is_test(len(table))
    files = folder / f"{name}_train.csv", folder / f"{name}_test.csv"
    for file, rows in zip(files, (table[~test], table[test]), strict=True):
        rows.to_csv(file, index=False, float_format="%.9g")
    return files
