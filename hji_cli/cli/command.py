"""What both commands share: their flags, one-line errors and exit statuses. Quick to import."""

import argparse
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from hji_cli.cli.interruption import Interrupted, signals_handled_by, stop_now
from hji_cli.cli.machine import spare_busy_cores
from hji_cli.errors import DivergedError, InputError

FAILED, BAD_INPUT = 1, 2
EXPECTED_ERRORS = (InputError, DivergedError, OSError)


class Parser(argparse.ArgumentParser):
    """`key=value` overrides and Hydra's usual flags. `--help` prints `manual` as it stands."""

    def __init__(self, name: str, manual: str):
        super().__init__(prog=name, allow_abbrev=False)
        self.manual = manual
        self.add_argument("overrides", nargs="*", default=[])
        self.add_argument("--version", action="store_true")
        self.add_argument("--cfg", "-c", choices=["job"])
        self.add_argument("--config-dir", "-cd", type=Path)

    def format_help(self) -> str:
        return self.manual

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def execute(
    parser: Parser, body: Callable[[argparse.Namespace], int], argv: Sequence[str] | None
) -> int:
    """Run `body` on the parsed arguments, and return the command's exit status."""
    spare_busy_cores()
    try:
        with signals_handled_by(stop_now):
            arguments = parser.parse_intermixed_args(argv)
            if arguments.version:
                from importlib.metadata import version

                print("hji", version("hji"))
                return 0
            return body(arguments)
    except EXPECTED_ERRORS as error:
        print(f"{parser.prog}: {one_line(error)}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except Interrupted as stop:
        print(f"{parser.prog}: stopped by {signal.Signals(stop.number).name}", file=sys.stderr)
        return stop.exit_status


def one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(line.strip() for line in str(error).splitlines())
