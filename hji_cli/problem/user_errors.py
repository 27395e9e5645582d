"""Turn an exception in a user's file into one line that points at their code."""

import os
import sysconfig
import traceback
from pathlib import Path
from types import TracebackType

import torch

from hji_cli.errors import InputError

_FOLDERS = Path(__file__).parents[1], Path(torch.__file__).parents[1], sysconfig.get_path("stdlib")
_LIBRARIES = (*(f"{folder}{os.sep}" for folder in _FOLDERS), "<")  # "<": frozen or generated code


class UserErrors:
    """Inside this context, what a user's code raises becomes an InputError with file and line."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if not isinstance(error, Exception | SystemExit):
            return
        stack = traceback.extract_tb(trace)
        frames = [frame for frame in stack if not frame.filename.startswith(_LIBRARIES)]
        if isinstance(error, SystemExit) and stack[-1] not in frames:
            return  # a signal's handler, such as a cluster's before a requeue
        if isinstance(error, SyntaxError) and error.filename:
            raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}") from error
        if frames:
            frame = frames[-1]
            where = f"{frame.filename}, line {frame.lineno}, in {frame.name}"
            raise InputError(f"{where}, `{frame.line}`: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, InputError):
        return text
    if "numpy()" in text:
        return "NumPy cuts the gradient; use torch's functions, and torch.tensor for constants"
    if "Boolean value of Tensor" in text or "converted to Scalar" in text or "one element" in text:
        return "t, x, a and b hold many rows; use torch.where for `if`, and torch.sin for math.sin"
    return f"{type(error).__name__}: {text}"
