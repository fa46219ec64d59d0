import ast
from pathlib import Path

import pytest

import wdsvid

PACKAGE = Path(wdsvid.__file__).parent
LAYERS = [
    *("__main__", "cli", "explore", "presets", "loading", "stages", "packing", "sources"),
    *("shards", "annotations", "media", "storage", "watchdog", "errors", "redaction"),
]
MODULES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})


def imports(path):
    hooks = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.FunctionDef) and node.name == "_repr_html_":
            hooks += node.body  # A notebook's display hooks are the one exception.
        if node in hooks:
            continue
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down_and_only_media_uses_av(layer):
    paths = [
        path for path in MODULES if path.relative_to(PACKAGE).parts[0].removesuffix(".py") == layer
    ]
    assert paths
    above = LAYERS[: LAYERS.index(layer)]
    for path in paths:
        for package, *rest in imports(path):
            assert package != "wdsvid" or not rest or rest[0] not in above, path
            assert package != "av" or layer == "media", path


def test_every_module_is_in_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in MODULES} == set(
        LAYERS
    )
