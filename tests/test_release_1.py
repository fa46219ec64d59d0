"""What the first release drew and ordered for these seeds must not move."""

import json

import pytest

from tests.data import make_release_1 as released

RECORD = json.loads(released.RECORD.read_text())

pytestmark = pytest.mark.filterwarnings("ignore:.*centre crop")


@pytest.mark.parametrize("name", released.PIPELINES)
def test_draws(name):
    expected = RECORD[f"draws: {name}"]
    assert len(set(map(json.dumps, expected))) > 1
    assert released.draws(released.PIPELINES[name]) == expected


@pytest.mark.parametrize("name", released.LOADERS)
def test_orders_and_checkpoints(name):
    assert released.history(released.LOADERS[name]()) == RECORD[f"loader: {name}"]
