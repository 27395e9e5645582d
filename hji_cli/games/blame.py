"""Turn an exception in a user's file into one line that points at their code."""

import sysconfig
import traceback
from pathlib import Path
from types import TracebackType

from hji_cli.errors import InputError

_LIBRARIES = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<",  # frozen and generated code
)


class blaming_user:
    """Inside this context, what a user's code raises becomes an InputError with file and line."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if not isinstance(error, Exception | SystemExit):
            return
        frames = [f for f in traceback.extract_tb(trace) if not f.filename.startswith(_LIBRARIES)]
        if isinstance(error, SyntaxError) and error.filename:
            raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}") from error
        if frames:
            frame = frames[-1]
            where = f"{frame.filename}, line {frame.lineno}, in {frame.name}"
            raise InputError(f"{where}: {_cause(error)} | {frame.line}") from error


def _cause(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, InputError):
        return text
    if "numpy()" in text:
        return "NumPy cuts the gradient; use torch's functions on t, x, a and b"
    if "Boolean value of Tensor" in text or "converted to Scalar" in text or "one element" in text:
        return "t, x, a and b hold many rows; use torch.where for `if`, and torch.sin for math.sin"
    return f"{type(error).__name__}: {text}"
