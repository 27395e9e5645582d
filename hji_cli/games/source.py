"""A user's game file: loading its class, and telling whether its model has changed."""

import ast
import hashlib
import inspect
import sys
from pathlib import Path
from types import ModuleType

from hji_cli.errors import InputError
from hji_cli.games.blame import blaming_user
from hji_cli.games.game import Game
from hji_cli.games.parameters import suggestion


def load_class(file: str) -> type[Game]:
    """Run "path.py" or "path.py:Name" and return its game."""
    path, name = split_file(file)
    module = _run(path)
    games = {
        key: value
        for key, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, Game) and value is not Game
    }
    if name:
        if name not in games:
            raise InputError(f"{path} has no game named {name}; {suggestion(name, games)}")
        return games[name]
    own = {value for value in games.values() if value.__module__ == module.__name__}
    if not own:
        raise InputError(f"{path} defines no game: write a class that derives from hji_cli.Game")
    if len(own) > 1:
        names = [key for key, value in games.items() if value in own]
        raise InputError(f"{path} defines {', '.join(names)}: pick one, as in {path}:{names[-1]}")
    return own.pop()


def fingerprint(file: str) -> str:
    """A hash of the code in the file and in the modules it imports from beside it.

    It is blind to comments, docstrings, layout and a `__main__` block, and runs nothing.
    """
    path = split_file(file)[0]
    trees = [_outline(tree) for tree in _sources(path).values()]
    return hashlib.sha256(repr(trees).encode()).hexdigest()


def split_file(file: str) -> tuple[Path, str | None]:
    """The existing path, and the class's name if given, in "path.py[:Name]"."""
    head, _, name = str(file).rpartition(":")
    named = bool(head) and name.isidentifier()
    path = Path(head if named else file).expanduser()
    if not path.is_file():
        raise InputError(f"the game's file {path} does not exist")
    return path, name if named else None


def _run(path: Path) -> ModuleType:
    folder = path.resolve().parent
    # Two games may each have their own `vehicle.py`, so siblings are imported afresh.
    siblings = {
        source.relative_to(folder).parts[0].removesuffix(".py") for source in _sources(path)
    }
    siblings -= {"hji_cli", *sys.stdlib_module_names}
    known = set(sys.modules)
    module = ModuleType("hji_game_" + hashlib.sha256(bytes(path.resolve())).hexdigest()[:12])
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    if str(folder) in sys.path:
        sys.path.remove(str(folder))
    sys.path.insert(0, str(folder))  # and it stays, for imports made inside methods
    try:
        with blaming_user():
            exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    finally:
        for name in set(sys.modules) - known:
            if name.partition(".")[0] in siblings:
                del sys.modules[name]
    return module


def _sources(path: Path) -> dict[Path, ast.Module]:
    """The file, then every module in its folder that it imports, directly or not."""
    folder = path.resolve().parent
    trees: dict[Path, ast.Module] = {}
    waiting = [path.resolve()]
    for source in waiting:
        if source in trees or not source.is_file():
            continue
        try:
            with blaming_user():
                trees[source] = ast.parse(source.read_bytes(), str(source))
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"cannot read {source} as Python: {error}") from error
        for node in ast.walk(trees[source]):
            if isinstance(node, ast.Import):
                base, names = folder, [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = source.parents[node.level - 1] if node.level else folder
                names = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
            else:
                continue
            for parts in (name.split(".") for name in names):
                if parts[0] != "hji_cli" and base.is_relative_to(folder):
                    for stem in (base.joinpath(*parts[: i + 1]) for i in range(len(parts))):
                        waiting += [stem.with_suffix(".py"), stem / "__init__.py"]
    return trees


def _outline(node: object) -> object:
    """A syntax tree as nested lists. Unlike `ast.dump`, it is the same in every Python."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not _is_inert(item)]
    if isinstance(node, ast.AST):
        fields = [(key, _outline(value)) for key, value in ast.iter_fields(node)]
        return [type(node).__name__, *(field for field in fields if field[1] not in (None, []))]
    return node


def _is_inert(node: object) -> bool:
    if isinstance(node, ast.If):
        return ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
