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
    """Put our errors in the caller's language, and make running out of memory one of them."""
    try:
        yield
    except (InputError, DivergedError) as error:
        error.args = (reword(str(error)),)
        raise
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        whose = "the GPU's" if "CUDA" in str(error) else "this machine's"
        sizes = "`schedule.batch`, `sampler.points` or `grid.nodes`"
        raise InputError(reword(f"{whose} memory ran out; lower a size, such as {sizes}")) from None
