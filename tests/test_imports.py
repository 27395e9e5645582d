"""The package's import graph, with the imports inside functions."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "hji_cli"
LAYERS = [
    {"cache", "conf", "errors", "recipe", "schema", "wording", "work"},
    {"problem"},
    {"games", "paths"},
    {"solvers"},
    {"references"},
    {"analysis"},
    {"storage"},
    {"report"},
    {"api"},  # and every other module
    {"cli"},
]
FILES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in FILES else node.module


GRAPH = {module: set(imported_by(file)) for module, file in FILES.items()}
EDGES = [(module.split("."), other.split(".")) for module in GRAPH for other in GRAPH[module]]


def test_no_files_import_each_other_in_a_circle():
    assert set(FILES) <= set(TopologicalSorter(GRAPH).static_order())  # else a CycleError names it


def test_imports_point_only_up_the_layers():
    height = defaultdict(lambda: LAYERS.index({"api"}))
    height |= {name: number for number, names in enumerate(LAYERS) for name in names}
    ours = [(one, other) for one, other in EDGES if other[0] == "hji_cli" and other[1:]]
    assert [(one, other) for one, other in ours if height[other[1]] > height[one[1]]] == []


def test_hydra_is_used_only_by_the_commands_and_only_through_its_public_modules():
    uses = [(one, other) for one, other in EDGES if other[0] == "hydra"]
    assert {one[1] for one, _ in uses} == {"cli"}
    assert [other for _, other in uses if any(part.startswith("_") for part in other)] == []
