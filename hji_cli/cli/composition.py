"""The command line -> a config, through Hydra but clear of its traps."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, cast, get_args

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import env_override
from hydra.errors import HydraException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from hji_cli.errors import InputError
from hji_cli.run.config import CONF, register_resolvers
from hji_cli.schema import flatten, keys_of, nearest

OPEN_KEYS = ("hydra.callbacks", "hydra.job.env_set.", "hydra.launcher.additional_parameters.")
# Hydra would write .hydra/ before we know that the directory is not another run's.
NO_HYDRA_FILES = "hydra.output_subdir=null"
PARAMS = "hydra.sweeper.params"
DIRECTORY_KEYS = ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")
EXTRAS = {"hydra/launcher": "hji[joblib] and hji[slurm] add", "hydra/sweeper": "hji[optuna] adds"}


def read_config[Schema](name: str, schema: type[Schema], arguments: argparse.Namespace) -> Schema:
    """The keys of a command with no groups, validated. Composing would cost it 0.15 s."""
    composer = Composer(name, schema, arguments, has_groups=False)
    config = OmegaConf.create(asdict(cast(Any, schema())))
    with hydra_errors():
        for override in composer.single(composer.overrides):
            OmegaConf.update(config, override.key_or_group, override.value())
    return schema(**plain(config))


def plain(config: DictConfig) -> dict[str, Any]:
    """Everything but Hydra's own keys, as plain data with interpolations resolved."""
    with hydra_errors():
        job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        return cast(dict, OmegaConf.to_container(job, resolve=True, throw_on_missing=True))


@contextmanager
def hydra_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        lines = str(error).strip().splitlines() or [str(error.__cause__)]
        key = getattr(error, "full_key", None)
        text = " ".join(lines) if isinstance(error, YAMLError) else lines[0]
        raise InputError(f"{key}: {text}" if key else text) from None


class UserFilesFirst(SearchPathPlugin):
    """Hydra's own --config-dir comes last, where a file named like a built-in one is ignored."""

    folder: ClassVar[Path | None] = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.folder:
            search_path.prepend("user", f"file://{self.folder}")


class Composer:
    """Composes conf/<name>.yaml over the schema's defaults. Hydra answers --info and its like."""

    def __init__(
        self, name: str, schema: Any, arguments: argparse.Namespace, has_groups: bool = True
    ):
        folder = arguments.config_dir and arguments.config_dir.expanduser().absolute()
        if folder and not (has_groups and folder.is_dir()):
            raise InputError(f"--config-dir {folder} is not a directory of groups for hji-{name}")
        self.name, UserFilesFirst.folder = name, folder
        self.loader: Any = None
        ConfigStore.instance().store(f"{name}_defaults", asdict(schema()), replace=True)
        if has_groups:
            Plugins.instance().register(UserFilesFirst)
            register_resolvers()
            with hydra.initialize_config_dir(str(CONF), name):
                self.loader = GlobalHydra.instance().config_loader()
        paths = {key for key, f in keys_of(schema) if Path in (f.type, *get_args(f.type))}
        self.path_keys = paths | {"problem.file", *DIRECTORY_KEYS}
        self.sweeps = getattr(arguments, "multirun", False)
        if arguments.shell_completion:
            self._answer("--shell-completion", *arguments.overrides)
        self.overrides = [
            self.normalise(o) for line in arguments.overrides for o in self._unpacked(line)
        ]
        if arguments.hydra_help:
            self._answer("--hydra-help")
        if arguments.info:
            self._answer(*self.overrides, f"--info={arguments.info}")
        if arguments.cfg and (arguments.cfg != "job" or arguments.package):
            shown = [
                f"--package={arguments.package or '_global_'}",
                *["--resolve"] * arguments.resolve,
            ]
            self._answer(*self.overrides, f"--cfg={arguments.cfg}", *shown)

    def launch(self, task: Callable[[DictConfig], Any], *argv: str) -> None:
        """Hand over to hydra.main, which raises its errors here instead of printing them."""
        typed, sys.argv = sys.argv, [f"hji-{self.name}", *argv]
        try:
            with env_override({"HYDRA_FULL_ERROR": "1"}), hydra_errors():
                hydra.main(str(CONF), self.name)(task)()
        finally:
            sys.argv = typed

    def _answer(self, *argv: str) -> None:
        self.launch(plain, *argv)
        raise SystemExit(0)

    def _unpacked(self, override: str) -> list[str]:
        """The sweeper's params as plain overrides: Hydra takes them only from a file."""
        if not override.lstrip("+").startswith(PARAMS) or override.endswith(f"{PARAMS}=null"):
            return [override]
        (parsed,) = self.parse([self.normalise(override)])
        if parsed.is_sweep_override():
            return [override.lstrip("+").removeprefix(f"{PARAMS}.")]
        params = flatten({parsed.key_or_group: parsed.value()})
        return [f"{key.removeprefix(f'{PARAMS}.')}={value}" for key, value in params.items()]

    def normalise(self, override: str) -> str:
        """The override as Hydra must get it: paths quoted, and `+` neither needed nor trusted."""
        key, equals, value = override.lstrip("+").partition("=")
        if override.startswith("~"):
            raise InputError(f"{override}: keys cannot be deleted; set {key[1:]}=null instead")
        if not key or not equals:
            raise InputError(f"'{override}' is not key=value; a path with spaces needs quotes")
        if key in self.path_keys:
            several = self.sweeps and key not in DIRECTORY_KEYS and not os.path.exists(value)
            parts = value.split(",") if several and not _is_quoted(value) else [value]
            value = ",".join(_quote_path(key, part) for part in parts)
        if key.startswith(OPEN_KEYS) or not (key.startswith("hydra.") or self._options(key)):
            key = "++" + key  # validation refuses unknown keys, and knows the nearest one
        try:
            self.parse([f"{key}={value}"])
        except HydraException:
            raise InputError(
                f"cannot read {override}; put text in quotes: key=\"'text'\""
            ) from None
        return f"{key}={value}"

    def parse(self, overrides: Sequence[str]) -> list[Override]:
        return OverridesParser.create(self.loader).parse_overrides(list(overrides))

    def _options(self, group: str) -> list[str]:
        """The group's choices; none if it is not a group."""
        return self.loader.get_group_options(group) if self.loader and "." not in group else []

    def single(self, overrides: Sequence[str]) -> list[Override]:
        """Parsed, each with one value."""
        parsed = self.parse(overrides)
        for line in (str(o.input_line).lstrip("+") for o in parsed if o.is_sweep_override()):
            raise InputError(f"{line} has several values: sweep with -m, or write a list [a,b]")
        return parsed

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        for override in self.single(overrides):
            key, line = override.key_or_group, override.input_line
            options, choice = self._options(key), override.get_value_string()
            if options and choice not in options and (key, choice) != ("experiment", "null"):
                known = f"{', '.join(options)}; the nearest is {nearest(choice, options)}"
                extras = f"; {EXTRAS[key]} more" if key in EXTRAS else ""
                raise InputError(f"{line}: {key} must be one of {known}{extras}")
        with hydra_errors():
            try:
                return self._load(overrides)
            except HydraException:
                self._refuse_unknown_hydra_keys(overrides)
                raise

    def _load(self, overrides: Sequence[str]) -> DictConfig:
        return self.loader.load_configuration(self.name, list(overrides), RunMode.RUN, False)

    def _refuse_unknown_hydra_keys(self, overrides: Sequence[str]) -> None:
        config = self._load([line for line in overrides if not line.startswith("hydra.")])
        known = list(flatten(cast(dict, OmegaConf.to_container(config.hydra)), "hydra."))
        for key in (line.partition("=")[0] for line in overrides if line.startswith("hydra.")):
            if key not in known:
                raise InputError(f"unknown key {key}; the nearest is {nearest(key, known)}")


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""


def _quote_path(key: str, path: str) -> str:
    if not path:
        raise InputError(f"{key} is empty; give a path")
    if path == "null" or _is_quoted(path):
        return path
    return quoted(os.path.expanduser(path), interpolate=key in DIRECTORY_KEYS)


def quoted(text: object, interpolate: bool = False) -> str:
    literal = str(text) if interpolate else str(text).replace("${", r"\${")
    return QuotedString(literal, Quote.single).with_quotes()
