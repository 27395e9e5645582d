"""The failures that users are told about in a line, without a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from hji_cli.wording import reword

# torch's CPU allocator raises a plain RuntimeError, and CUDA's a subclass of it.
_OUT_OF_MEMORY = re.compile("can't allocate memory|not enough memory|out of memory|bad_alloc")


class InputError(ValueError):
    """A key, a file or a game is wrong. The message names the cause and, if any, the remedy."""


class DivergedError(ArithmeticError):
    """A solver's numbers stopped being finite."""


EXPECTED_ERRORS = (InputError, DivergedError, OSError)


def one_line(error: object) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(line.strip() for line in str(error).splitlines())


@contextmanager
def plain_errors() -> Iterator[None]:
    """Put our errors in the caller's language, and make running out of memory one of them.

    Ctrl-C stays Ctrl-C, even where it lands in a library whose clean-up then fails.
    """
    try:
        yield
    except (InputError, DivergedError) as error:
        error.args = (reword(str(error)),)
        raise
    except Exception as error:
        if isinstance(error.__context__, KeyboardInterrupt) and not isinstance(error, OSError):
            raise error.__context__ from None
        is_full = isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))
        if not (is_full or isinstance(error, MemoryError)):
            raise
        whose = "the GPU's" if "CUDA" in str(error) else "this machine's"
        sizes = "`schedule.batch`, `sampler.points` or `grid.nodes`"
        raise InputError(reword(f"{whose} memory ran out; lower a size, such as {sizes}")) from None
