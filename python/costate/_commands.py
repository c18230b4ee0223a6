"""Between Python's keywords and the words and messages of the program's commands."""

import codecs
import contextlib
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ._errors import Error, FileError, UsageError
from .lib import _core

DATA = "X"
CONDITIONS = "conditions"
_ARGUMENTS = {"condition": CONDITIONS, "given": CONDITIONS, "weights": "sample_weight"}
_NOTABLE = re.compile(rf"^(Warning|{DATA}): | already\. |so that is kept|^Skipped \d")
_SWITCHES = {
    "allow_discontinuous",
    "batch_norm",
    "drop_missing",
    "force",
    "gradient",
    "multiscale",
    "new_data",
    "resume",
    "tf32",
    "train_end_time",
}


def words_of(options: Mapping[str, Any]) -> list[bytes]:
    """The flags that say the same as these keywords. None leaves a flag out."""
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is None or (name in _SWITCHES and not value):
            continue
        if name in _SWITCHES:
            words.append(flag)
        elif isinstance(value, list | tuple | np.ndarray):
            words += [f"{flag}={item}" for item in value]
        else:
            words.append(f"{flag}={value}")
    return [os.fsencode(word) for word in words]


def reworded(text: str, model_path: str = "", name: str = "the model") -> str:
    """A command's message, with keywords for its flags and `name` for a temporary file."""
    if model_path:
        text = text.replace(model_path + ".checkpoint", name).replace(model_path, name)
    text = text.replace(" Choose among them with --columns or --condition.", "")
    text = re.sub(r"^-n:", "`n_samples`:", text)
    text = re.sub(r"\brow (\d+), column", r"row \1 (counted from 1), column", text)

    def keyword(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        word = match[1].replace("-", "_")
        return f"`{word}=True`" if word in _SWITCHES else f"`{_ARGUMENTS.get(word, word)}`"

    # What is in quotes is the user's own text.
    return re.sub(r"(?<!\w)'[^'\n]*'|(?<![\w/-])--([a-z][a-z0-9-]*)", keyword, text)


@contextlib.contextmanager
def python_errors(model_path: str = "", name: str = "the model") -> Iterator[None]:
    """Rewords a command's errors. A fault in the data is no FileError, as there is no file."""
    try:
        yield
    except Error as error:
        text = reworded(str(error), model_path, name)
        if isinstance(error, FileError) and text.startswith((f"{DATA}:", f"{CONDITIONS}:")):
            raise UsageError(text) from None
        error.args = (text,)
        raise


def progress_style(verbose: bool) -> _core.ProgressStyle:
    if not verbose or sys.stderr is None:
        return _core.ProgressStyle.hidden
    rewrites = sys.stderr.isatty() or "ipykernel" in sys.modules
    return _core.ProgressStyle.rewritten if rewrites else _core.ProgressStyle.lines


def printer(model_path: str) -> Callable[[bytes], None]:
    """A function that shows a command's messages as they come."""
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(text: bytes) -> None:
        print(reworded(decoder.decode(text), model_path), end="", file=sys.stderr, flush=True)

    return write


def warn_of(messages: list[bytes], only_notable: bool = False, model_path: str = "") -> None:
    """Makes a warning of each line. A notable one says that training did other than was asked."""
    for line in b"".join(messages).decode("utf-8", "backslashreplace").splitlines():
        if not only_notable or _NOTABLE.search(line):
            warnings.warn(reworded(line.removeprefix("Warning: "), model_path), stacklevel=3)
