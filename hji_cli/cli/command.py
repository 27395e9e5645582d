"""What both commands share: their flags, one-line errors and exit statuses. Quick to import."""

import argparse
import contextvars
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from hji_cli.errors import EXPECTED_ERRORS, InputError, one_line, plain_errors
from hji_cli.run.signals import STOP_SIGNALS, Interrupted, signals_handled_by, stop_now
from hji_cli.wording import COMMAND, reword

FAILED, BAD_INPUT = 1, 2


class Parser(argparse.ArgumentParser):
    """`key=value` overrides and Hydra's flags. `--help` prints `manual` as it stands."""

    def __init__(self, name: str, manual: str):
        super().__init__(prog=name, allow_abbrev=False)
        self.manual = manual
        self.add_argument("overrides", nargs="*", default=[])
        self.add_argument("--config-dir", "-cd", type=Path)
        self.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
        self.add_argument("--package", "-p")
        topics = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
        self.add_argument("--info", "-i", nargs="?", const="all", choices=topics)
        self.add_argument("--shell-completion", "-sc", action="store_true")
        for flag in ("--version", "--resolve", "--hydra-help"):
            self.add_argument(flag, action="store_true")

    def format_help(self) -> str:
        return self.manual

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def execute(
    parser: Parser, body: Callable[[argparse.Namespace], int], argv: Sequence[str] | None
) -> int:
    """Run `body` on the parsed arguments, and return the command's exit status."""
    # Before torch is imported. Its threads wait by spinning for long, which slows a run tens of
    # times once another program takes one of its cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if hasattr(sys.stdout, "reconfigure"):  # a Windows pipe has no Greek letters
        sys.stdout.reconfigure(errors="backslashreplace")

    def complain(message: object, *_: object) -> None:
        print(f"{parser.prog}: {reword(one_line(message))}", file=sys.stderr)

    def command() -> int:
        COMMAND.set(parser.prog)
        try:
            with (
                signals_handled_by(stop_now, STOP_SIGNALS),
                warnings.catch_warnings(),
                plain_errors(),
            ):
                warnings.showwarning = complain  # type: ignore[assignment]
                arguments = parser.parse_intermixed_args(argv)
                if arguments.version:
                    from importlib.metadata import version

                    print("hji", version("hji"))
                    return 0
                return body(arguments)
        except EXPECTED_ERRORS as error:
            complain(error)
            return BAD_INPUT if isinstance(error, InputError) else FAILED
        except Interrupted as stop:
            complain(f"stopped by {signal.Signals(stop.number).name}")
            return 128 + stop.number

    return contextvars.copy_context().run(command)
