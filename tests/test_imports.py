"""Imports run one way. Those inside functions and under TYPE_CHECKING count too."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def imports():
    """Pairs of a module and one that it imports, each as its path below `dali_foraug` without the suffix."""
    files = {
        path.relative_to(ROOT / "dali_foraug" if top == "dali_foraug" else ROOT).with_suffix("").parts: path
        for top in ("dali_foraug", "preprocessing", "benchmarks")
        for path in (ROOT / top).rglob("*.py")
    }
    modules = {".".join(("dali_foraug", *module)).removesuffix(".__init__"): module for module in files}
    pairs = set()
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), ".".join(("dali_foraug", *module[:-1])))
                # The version is a constant, which is there before the top package imports anything on first use.
                given = [f"{origin}.{alias.name}" for alias in node.names if alias.name != "__version__"]
                names = [name if name in modules else origin for name in given]
            else:
                continue
            pairs |= {(module, modules[name]) for name in names if name in modules}
    # `pack` offers `write_pack` and `verify_pack` on first use.
    return {(module, other) for module, other in pairs if (module, other[0]) != (("pack", "__init__"), "_packing")}


def test_no_modules_or_packages_import_each_other(imports):
    """In each folder, a subfolder counts as one with all that it holds."""
    graph = defaultdict(set)
    for module, other in imports:
        depth = next(depth for depth in range(1, len(module) + 1) if module[:depth] != other[:depth])
        graph["/".join(module[:depth])].add("/".join(other[:depth]))
    order = list(TopologicalSorter(graph).static_order())  # raises CycleError, which names the cycle
    assert order.index("pack") < order.index("_packing") < order.index("preprocessing")


def test_packing_is_used_through_its_front_door(imports):
    used = {other for module, other in imports if other[0] == "_packing" != module[0]}
    assert used == {("_packing", "__init__")}
