"""How files are written: whole or not at all, and with users' text kept as text."""

import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path

# A spreadsheet runs a cell that starts so, unless it is a signed number or a lone sign.
FORMULA = re.compile(r"\s*(?![-+]+\s*\Z|[-+]([\d.,]+(e[-+]?\d+)?%?|inf|nan)\s*\Z)[-+=@]", re.I)


def write_atomically(path: Path, content: str | bytes | Iterable[bytes]) -> None:
    """Each writer fills a file of its own, so of two at once the later wins, whole."""
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    content = content.encode() if isinstance(content, str) else content
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "xb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if partial.parent.is_dir():
            partial.unlink(missing_ok=True)


def as_text(cell: str) -> str:
    """A CSV cell that a spreadsheet will not run: =1+1 becomes '=1+1, and -1.5 stays."""
    return f"'{cell}" if FORMULA.match(cell) else cell
