"""A user's game file: loading its class, and telling whether its model has changed."""

import ast
import hashlib
import inspect
import os
import sys
from pathlib import Path
from types import ModuleType

from hji_cli.errors import InputError
from hji_cli.problem.game import Game
from hji_cli.problem.parameters import suggestion
from hji_cli.problem.user_errors import UserErrors

_DATA = {".csv", ".json", ".mat", ".npy", ".npz", ".pt", ".pth", ".toml", ".txt", ".yaml", ".yml"}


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
    """A hash of the file's code, and of the modules and data files beside it that it names.

    It is blind to comments, docstrings, layout and a `__main__` block, and runs nothing.
    """
    path = split_file(file)[0]
    trees, digest = _sources(path), hashlib.sha256()
    for tree in trees.values():
        digest.update(repr(_outline(tree)).encode())
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                data = path.resolve().parent / node.value
                if data.suffix in _DATA and os.path.isfile(data):
                    digest.update(data.read_bytes())
    return digest.hexdigest()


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
    sys.path.insert(0, str(folder))
    try:
        with UserErrors():
            exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    finally:
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:  # for imports inside methods; last, so that it hides none
            sys.path.append(str(folder))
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
            with UserErrors():
                trees[source] = ast.parse(source.read_bytes(), str(source))
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"cannot read {source} as Python: {error}") from error
        for node in ast.walk(_Pruner().visit(trees[source])):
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
        return [_outline(item) for item in node]
    if isinstance(node, ast.AST):
        fields = [(key, _outline(value)) for key, value in ast.iter_fields(node)]
        return [type(node).__name__, *(field for field in fields if field[1] not in (None, []))]
    return node


class _Pruner(ast.NodeTransformer):
    """Removes, in place, what cannot change a model."""

    def visit_If(self, node: ast.If) -> ast.AST | None:
        is_main = ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse
        return None if is_main else self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node
