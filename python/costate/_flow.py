"""A density model in the manner of scikit-learn, over the program's own commands."""

import dataclasses
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ._columns import conditions_for, for_scoring, for_training
from ._commands import CONDITIONS, DATA, printer, progress_style, python_errors, warn_of, words_of
from ._devices import open_devices
from ._errors import UsageError
from .lib import _core

# These hold for every command. The solver's other options are those of training alone.
_SHARED = ("precision", "tf32", "seed", "drop_missing", "missing")
# These flags choose among a file's columns, or say what to write.
_FOR_FILES = {
    *("arrays", "columns", "condition", "decimal", "force", "given", "gradient"),
    *("log_density", "noise", "out", "plot", "weights"),
}


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Flow:
    """A continuous normalizing flow, which learns a density from rows of data.

    Each keyword is the flag of `costate train` that has the same name, so `batch_size=256` is
    `--batch-size 256`, and `dims=[32, 32]` is `--dims 32,32`. None stands for the program's
    default. The same data and options give the same file as the program does.

    Args:
        iters: The number of training steps. It is chosen from the data if left out.
        seconds: Trains for this long instead.
        seed: The seed of every random choice.
        devices: "cpu", "cpu:N", "cuda" or "cuda:0,1". By default all GPUs, or else all cores.
        columns: The names of the columns of a frame to model. By default all are.
        bounds: Limits of columns, as in ["age=0:", "share=0:1"].
        categories: Conditions whose numbers are labels, by name or by index from 0.
        drop_missing: Leaves out rows that hold NaN, instead of refusing them.
        resume: Makes `fit` go on from the present model, or from where it was interrupted.
        verbose: Shows the progress of training on standard error.

    Example:
        >>> flow = Flow().fit(frame[["longitude", "latitude"]])
        >>> flow.score_samples(frame), flow.sample(100)
    """

    iters: int | None = None
    seconds: float | None = None
    seed: int | None = None
    devices: str | None = None
    columns: str | Sequence[str] | None = None
    bounds: str | Sequence[str] | None = None
    categories: str | Sequence[str | int] | None = None
    transforms: str | Sequence[str] | None = None
    drop_missing: bool = False
    missing: float | Sequence[float] | None = None
    validation: float | None = None
    resume: bool = False
    new_data: bool = False
    verbose: bool = True

    network: str | None = None
    width: int | None = None
    depth: int | None = None
    dims: Sequence[int] | None = None
    num_blocks: int | None = None
    layer_type: str | None = None
    nonlinearity: str | None = None
    batch_norm: bool = False
    end_time: float | None = None
    train_end_time: bool = False

    image_shape: Sequence[int] | None = None
    multiscale: bool = False
    strides: Sequence[int] | None = None
    alpha: float | None = None
    levels: int | None = None

    objective: str | None = None
    batch_size: int | None = None
    optimizer: str | None = None
    lr: float | None = None
    weight_decay: float | None = None
    clip: float | None = None
    kinetic: float | None = None
    jacobian: float | None = None
    metrics: str | os.PathLike[str] | None = None
    plot: str | os.PathLike[str] | None = None

    precision: str | None = None
    solver: str | None = None
    adjoint: str | None = None
    rtol: float | None = None
    atol: float | None = None
    steps: int | None = None
    max_steps: int | None = None
    trace: str | None = None
    allow_discontinuous: bool = False
    tile_rows: int | None = None
    memory_per_row: float | None = None
    kernels: str | None = None
    tf32: bool = False

    def __post_init__(self) -> None:
        self._file: bytes | None = None  # The model, as `save` writes it.
        self._loaded: dict[bool, _core.Model] = {}  # By whether it is in double.

    def fit(
        self, X: Any, conditions: Any = None, *, sample_weight: Any = None, y: Any = None
    ) -> Self:
        """Learns the density of the rows of `X`, given those of `conditions` if there are any.

        Ctrl-C ends training after the step in hand, and raises KeyboardInterrupt. The flow is then
        the model so far, and `resume=True` goes on from there.

        Args:
            X: An array or a data frame of numbers, with a row for each sample.
            conditions: An array, a data frame or a series. A column of text is a category.
            sample_weight: A weight for each row.
            y: scikit-learn's name for `conditions`.
        """
        options = self.get_params()
        del options["verbose"]
        if self.transforms is not None and len(self.transforms) == 0:
            options["transforms"] = "none"
        table = for_training(X, y if conditions is None else conditions, sample_weight, options)

        messages: list[bytes] = []
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "model.safetensors")
            if self.resume and self._file is not None:
                out.write_bytes(self._file)
            words = [DATA.encode(), *words_of({"out": out, **options})]
            write = printer(str(out)) if self.verbose else messages.append
            try:
                with python_errors(str(out)):
                    _core.train(words, table, write, progress_style(self.verbose))
            finally:
                # A run that ends early leaves a checkpoint, beside the model if it resumed one.
                for path in (out, Path(f"{out}.checkpoint")):
                    if path.exists():
                        self._file, self._loaded = path.read_bytes(), {}
                warn_of(messages, only_notable=True, model_path=str(out))
        return self

    def score_samples(self, X: Any, conditions: Any = None, **options: Any) -> NDArray[np.float64]:
        """The log density of each row, in nats. It is NaN for a row that `drop_missing` drops.

        If the model and `X` both have names, the columns are found by name, the conditions too.

        Args:
            options: Flags of `costate score`, such as `rtol=1e-4` or `trace="hutchinson"`.
        """
        return self._score(X, conditions, options)[:, 0]

    def score(self, X: Any, conditions: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows, so more is better."""
        scores = self.score_samples(X, conditions)
        weights = np.ones_like(scores) if sample_weight is None else np.asarray(sample_weight)
        counts = ~np.isnan(scores) & (weights != 0)
        return float(np.average(scores[counts], weights=weights[counts]))

    def sample(
        self, n_samples: int | None = None, conditions: Any = None, **options: Any
    ) -> NDArray[np.float64]:
        """Draws rows, whose columns are those that were modelled. An image is one flat row.

        Args:
            n_samples: The number of rows, 1000 by default. With conditions, it is the number for
                each of their rows, 1 by default, and those of one row follow each other.
            options: Flags of `costate sample`. The rows depend only on `seed`, which is the flow's
                unless you give another.
        """
        # The result has no conditions beside it, so none may be dropped.
        model, devices, words = self._command(options | {"drop_missing": False})
        if n_samples is not None:
            words += [b"-n", str(n_samples).encode()]
        given = None
        if conditions is not None or model.conditions > 0:
            given = conditions_for(model, conditions)
            if np.isnan(given.values).any():
                raise UsageError("conditions: a value is missing, so no row can be drawn for it.")
            words += words_of({"given": CONDITIONS})
        messages: list[bytes] = []
        with python_errors():
            rows = model.sample(devices, words, given, messages.append)
        warn_of(messages)
        return rows

    def save(self, path: str | os.PathLike[str], force: bool = False) -> None:
        """Writes the model, as the program and the C++ library read it.

        An earlier model at `path` is replaced whole, or not at all. Any other file needs `force`.
        """
        with python_errors():
            _core.write_model(os.fsencode(path), self._fitted(), force)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        """Reads a model or a checkpoint. `options` are the keywords of the constructor."""
        flow = cls(**options)
        flow._file = _core.read_file(os.fsencode(path))
        flow._model(flow.precision, os.fspath(path))
        return flow

    @property
    def n_features_in_(self) -> int:
        """The number of columns of `X`."""
        return self._attribute().features

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of the columns of `X`. It exists only if they had names."""
        model = self._attribute()
        if not model.names:
            raise AttributeError("The flow's columns have no names.")
        return np.array(model.names[: model.features], dtype=object)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The keywords of the constructor."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Changes keywords of the constructor."""
        if unknown := params.keys() - self.get_params().keys():
            raise UsageError(f"Flow has no option {min(unknown)!r}.")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        given = [f"{k}={v!r}" for k, v in self.get_params().items() if v is not defaults[k]]
        return f"{type(self).__name__}({', '.join(given)})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loaded": {}}

    def __sklearn_is_fitted__(self) -> bool:
        return self._file is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type="density_estimator", target_tags=TargetTags(required=False))

    def _fitted(self) -> bytes:
        if self._file is None:
            raise UsageError("The flow has no model yet. Call fit, or Flow.load.")
        return self._file

    def _attribute(self) -> _core.Model:
        if self._file is None:
            raise AttributeError("The flow has no model yet.")
        return self._model(self.precision)

    def _model(self, precision: str | None, name: str = "the model") -> _core.Model:
        in_double = precision == "double"
        if in_double not in self._loaded:
            with tempfile.NamedTemporaryFile() as file, python_errors(file.name, name):
                Path(file.name).write_bytes(self._fitted())
                self._loaded[in_double] = _core.Model(os.fsencode(file.name), in_double)
        return self._loaded[in_double]

    def _command(self, given: dict[str, Any]) -> tuple[_core.Model, _core.Devices, list[bytes]]:
        """What `score` and `sample` both need. The words begin with the model's name."""
        if refused := given.keys() & _FOR_FILES:
            raise UsageError(f"Scoring and sampling have no option {min(refused)!r} in Python.")
        options = {name: getattr(self, name) for name in (*_SHARED, "devices", "kernels")} | given
        model = self._model(options["precision"])
        with python_errors():
            devices = open_devices(
                str(options["devices"] or ""),
                str(options["kernels"] or "automatic"),
                bool(options["tf32"]),
            )
        return model, devices, [b"the model", *words_of(options)]

    def _score(
        self, X: Any, conditions: Any, options: dict[str, Any], gradient: bool = False
    ) -> NDArray[np.float64]:
        """Each row's log density, and then its gradient if that is wanted."""
        model, devices, words = self._command(options)
        table, places = for_scoring(model, X, conditions)
        messages: list[bytes] = []
        with python_errors():
            words += [DATA.encode(), *words_of({"gradient": gradient, **places})]
            rows = model.score(devices, words, table, messages.append)
        warn_of(messages)
        return rows
