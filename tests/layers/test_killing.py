"""SIGKILL just before each change to the file system."""

import shutil
from itertools import count

import pytest

import wdsvid
from tests.helpers import invoke
from tests.layers.helpers import tree
from tests.layers.test_adding import SCORES
from tests.layers.test_computing import compute
from tests.processes import killed_at

pytestmark = pytest.mark.slow


def add(shards, **options):
    wdsvid.add_layer(shards, "x", SCORES[8:14], quiet=True, **options)


def some(shards, **options):
    compute(wdsvid.Dataset(shards)[8:14], "x", **options)


def said(shards):
    try:
        return [(one["caption"], one["meta"]) for one in wdsvid.Dataset(shards, layers="x")[8:14]]
    except wdsvid.Error as error:
        assert "layers/x" in str(error)
        return None


CASES = {
    "add": (None, add),
    "compute": (None, some),
    "extend": (lambda shards: compute(wdsvid.Dataset(shards)[9:10], "x"), some),
    "overwrite": (add, lambda shards: some(shards, overwrite=True)),
    "overwrite alike": (some, lambda shards: some(shards, overwrite=True)),
    "remove": (add, lambda shards: invoke("layer", "remove", shards, "x")),
}


@pytest.mark.parametrize("case", CASES)
def test_killed_at_any_step_it_continues_to_the_same_bytes(shards, tmp_path, case):
    prepare, work = CASES[case]
    if prepare:
        prepare(shards)
    work(after := shutil.copytree(shards, tmp_path / "after"))
    base = {name: one for name, one in tree(shards).items() if not name.startswith("layers")}
    for step in count():
        out = shutil.copytree(shards, tmp_path / f"out{step}")
        if not killed_at(step, work, out):
            break
        assert base.items() <= tree(out).items()
        assert said(out) in (said(shards), said(after))
        work(out)
        assert tree(out) == tree(after), step
    assert step > 10
