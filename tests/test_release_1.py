"""What the first release drew and ordered for these seeds must not move."""

import json
import shutil

import pytest

import wdsvid
from tests.data import make_release_1 as released
from tests.helpers import invoke
from wdsvid.stages import Decode, SampleClip

RECORD = json.loads(released.RECORD.read_text())
# The changelog's step for each loader whose default has been corrected.
STEPS = {
    "unshuffled": {"drop_last": True},
    "many shards": {"order_version": 1},
    "split": {"by": "key"},
    "faces": {"order_version": 1},
    "stills": {"order_version": 1},
}
LOADERS = [
    pytest.param(name, marks=[pytest.mark.slow] * (name == "many shards"))
    for name in released.LOADERS
]

pytestmark = pytest.mark.filterwarnings("ignore:.*centre crop")


@pytest.mark.parametrize("name", released.PIPELINES)
def test_draws(name):
    expected = RECORD[f"draws: {name}"]
    assert len(set(map(json.dumps, expected))) > 1
    assert released.draws(released.PIPELINES[name]) == expected


@pytest.mark.parametrize("name", LOADERS)
def test_orders(name):
    history = released.history(released.LOADERS[name](**STEPS.get(name, {})))
    history["state"]["version"] = 1
    assert history == RECORD[f"loader: {name}"]


def check_resumes(name, loader):
    record = RECORD[f"loader: {name}"]
    loader.load_state_dict(record["state"])
    assert loader.state_dict() == record["state"]
    assert released.steps(loader) == record["rest"]
    loader.set_epoch(3)
    assert released.steps(loader) == record["next epoch"]


@pytest.mark.parametrize("name", LOADERS)
def test_checkpoints_resume(name):
    """Only where other samples are admitted does that need the changelog's step."""
    step = STEPS[name] if name in ("split", "faces", "stills") else {}
    check_resumes(name, released.LOADERS[name](**step))


@pytest.mark.parametrize(
    ("name", "options", "step"),
    [
        ("split", {}, 'by="key"'),
        ("narrowed", {"pipeline": [SampleClip(8, stride=4), Decode(rgb=False)]}, 'short="narrow"'),
        ("faces", {}, "order_version=1"),
        ("stills", {}, "order_version=1"),
    ],
)
def test_a_checkpoint_is_never_applied_to_other_samples(name, options, step):
    with pytest.raises(wdsvid.UsageError, match=step):
        released.LOADERS[name](**options).load_state_dict(RECORD[f"loader: {name}"]["state"])


def test_a_setting_that_was_given_is_not_overruled():
    for options in ({"drop_last": False, "drop_unusable": True}, {"order_version": 2}):
        with pytest.raises(
            wdsvid.UsageError, match=r"(drop_last|version) is (True|1) in the state"
        ):
            loader = released.LOADERS["unshuffled"](**options)
            loader.load_state_dict(RECORD["loader: unshuffled"]["state"])


def test_indexing_again_keeps_the_tars_and_the_checkpoints(tmp_path, monkeypatch):
    folder = shutil.copytree(released.FOLDER, tmp_path / "shards")
    with pytest.raises(wdsvid.UsageError, match=r"lacks `is_hdr`.*wdsvid index"):
        wdsvid.Dataset(folder, "not is_hdr")
    assert "is_hdr" not in wdsvid.Dataset(folder).table()
    before = released.LOADERS["faces"]().state_dict()
    assert invoke("index", folder).exit_code == invoke("verify", folder).exit_code == 0
    assert wdsvid.Dataset(folder, "not is_hdr").table()["bit_depth"].tolist() == [8] * 11
    monkeypatch.setattr(released, "FOLDER", folder)
    check_resumes("plain", released.LOADERS["plain"]())
    assert released.LOADERS["faces"]().state_dict() == before
