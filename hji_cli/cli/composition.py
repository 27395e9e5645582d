"""The command line -> a config, through Hydra but clear of its traps."""

import argparse
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast, get_args

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from hji_cli import conf
from hji_cli.cli.validation import Schema, flatten, keys_of, nearest, validate
from hji_cli.errors import InputError

OPEN_KEYS = ("hydra.launcher.additional_parameters.", "hydra.job.env_set.")
DIRECTORY_KEYS = ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")


def read_config(name: str, schema: type[Schema], arguments: argparse.Namespace) -> Schema:
    """conf/<name>.yaml with the command line's overrides, validated. `Path` fields are paths."""
    composer = Composer(name, schema, arguments.config_dir)
    data = plain(composer.compose([composer.normalise(o) for o in arguments.overrides]))
    return validate(schema, data)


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


class Composer:
    """Composes conf/<name>.yaml. A user's `config_dir` comes first, so that its files win."""

    def __init__(self, name: str, schema: Any, config_dir: Path | None = None):
        version.setbase("1.3")
        Plugins.instance()  # registers the config sources and the launchers
        setup_globals()
        JobRuntime().set("name", name)
        OmegaConf.register_new_resolver("choose", _choose, replace=True)
        OmegaConf.register_new_resolver("pubsub_points", _pubsub_points, replace=True)
        search_path = ConfigSearchPathImpl()
        if config_dir is not None:
            config_dir = Path(os.path.expanduser(config_dir)).absolute()
            if not config_dir.is_dir():
                raise InputError(f"--config-dir {config_dir} is not a directory")
            search_path.append("user", f"file://{config_dir}")
        search_path.append("main", f"file://{Path(conf.__file__).parent}")
        search_path.append("hydra", "pkg://hydra.conf")
        search_path.append("schema", "structured://")
        self.name, self.loader = name, ConfigLoaderImpl(search_path)
        self.path_keys = {key for key, kind in keys_of(schema) if Path in (kind, *get_args(kind))}
        self.path_keys |= {"problem.file", *DIRECTORY_KEYS}

    def normalise(self, override: str, sweep: bool = False) -> str:
        """The override as Hydra must get it: paths quoted, and `+` neither needed nor trusted."""
        key, equals, value = override.lstrip("+").partition("=")
        if override.startswith("~"):
            raise InputError(f"{override}: keys cannot be deleted; set {key[1:]}=null instead")
        if not key or not equals:
            raise InputError(f"'{override}' is not key=value; a path with spaces needs quotes")
        if key in self.path_keys:
            several = sweep and key not in DIRECTORY_KEYS and not os.path.exists(value)
            parts = value.split(",") if several and not _is_quoted(value) else [value]
            value = ",".join(_quote_path(key, part) for part in parts)
        if not key.startswith("hydra.") and not self.options(key):
            key = "++" + key  # validation refuses unknown keys, and knows the nearest one
        elif key.startswith(OPEN_KEYS):
            key = "++" + key
        try:
            self.parse([f"{key}={value}"])
        except HydraException:
            raise InputError(
                f"cannot read {override}; put text in quotes: key=\"'text'\""
            ) from None
        return f"{key}={value}"

    def parse(self, overrides: Sequence[str]) -> list[Override]:
        return OverridesParser.create(self.loader).parse_overrides(list(overrides))

    def options(self, group: str) -> list[str]:
        """The group's choices; none if it is not a group."""
        return self.loader.get_group_options(group) if "." not in group else []

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        for override in self.parse(overrides):
            key, line = override.key_or_group, str(override.input_line).lstrip("+")
            if override.is_sweep_override():
                raise InputError(f"{line} has several values: sweep with -m, or write a list [a,b]")
            options, choice = self.options(key), override.get_value_string()
            if options and choice not in options and (key, choice) != ("experiment", "null"):
                known = f"{', '.join(options)}; the nearest is {nearest(choice, options)}"
                extras = "; the extras hji[joblib] and hji[slurm] add more" * key.endswith(
                    "launcher"
                )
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
    if key not in DIRECTORY_KEYS:  # there ${now:%H} and ${seed} are meant
        path = path.replace("${", r"\${")
    return quoted(os.path.expanduser(path))


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _choose(key: str, table: DictConfig) -> Any:
    """${choose:key,{a:1,other:2}} is the table's entry for the key, or else for `other`."""
    return table.get(key, table["other"])


def _pubsub_points(pairs: Any) -> float | None:
    """The published 1000·d². A bad N gives null here, and is refused by the game."""
    return 1000 * (2 * pairs + 1) ** 2 if isinstance(pairs, int | float) else None
