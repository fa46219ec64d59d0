import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import wdsvid

PACKAGE = Path(wdsvid.__file__).parent
LAYERS = [
    *(
        "__main__",
        "cli",
        "explore",
        "presets",
        "computing",
        "loading",
        "stages",
        "samples",
        "fields",
    ),
    *("packing", "sources", "shards", "annotations", "view", "media.write", "media.ingest"),
    *("media.read", "media", "storage", "display", "streams", "watchdog", "errors", "redaction"),
]
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})
}


def imports(module):
    """Also those inside functions."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner.removeprefix("wdsvid.") in TREES else node.module


def own_imports(module):
    return {one.removeprefix("wdsvid.") for one in imports(module) if one.startswith("wdsvid.")}


def layer_of(module):
    return next(n for n, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}."))


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down_and_only_media_uses_av(layer):
    modules = [one for one in TREES if LAYERS[layer_of(one)] == layer]
    assert modules
    for module in modules:
        assert all(layer_of(one) >= layer_of(module) for one in own_imports(module)), module
        packages = {one.partition(".")[0] for one in imports(module)}
        assert "av" not in packages or layer.startswith("media"), module


def test_no_imports_run_in_a_circle():
    graph = {module: own_imports(module) - {module} for module in TREES if module != "cli"}
    assert set(TopologicalSorter(graph).static_order()) >= graph.keys()


def test_no_two_classes_share_a_name():
    nodes = (node for tree in TREES.values() for node in tree.body)
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
