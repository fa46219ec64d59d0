import csv
import json
from collections import Counter

import pytest

import wdsvid
from tests.helpers import packed, run
from tests.scenes import write_numbered
from wdsvid.stages import Decode, PickCaption, SampleClip

THREE = ["short", "it's longer, this", 'the "longest"']


def drawn(stored, weights=None, times=600):
    sample = {"__key__": "k", "caption": "own", "meta": {"captions": stored}}
    stage = PickCaption("captions", weights)
    return Counter(run(sample, [stage], seed)["caption"] for seed in range(times))


@pytest.mark.parametrize(
    ("stored", "weights", "shares"),
    [
        (["a", "b", "c"], None, {"a": 1 / 3, "b": 1 / 3, "c": 1 / 3}),
        (["a", "b", "c"], [3, 0, 1], {"a": 0.75, "c": 0.25}),
        (["a", "", None, "d"], [1, 5, 5, 4], {"a": 0.2, "d": 0.8}),
        ("['a' 'b']", None, {"a": 0.5, "b": 0.5}),  # As NumPy prints it.
        (["a"], [0, 1], {"a": 1}),
        ("[music] a", [1, 2], {"[music] a": 1}),
        (["a", " "], [0, 1], {"own": 1}),
        *((nothing, [1, 2], {"own": 1}) for nothing in (None, "", [], "[]", float("nan"))),
    ],
)
def test_captions_come_as_often_as_their_weights_say(stored, weights, shares):
    counts = drawn(stored, weights)
    assert {caption: n / 600 for caption, n in counts.items()} == pytest.approx(shares, abs=0.06)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (THREE, "has 3 captions, but PickCaption has 2 weights"),
        (["a", 2], "not a list of texts"),
        ({"a": "b"}, "not a list of texts"),
        ("['a', 'cut sho", "not a list of texts"),
    ],
)
def test_a_bad_list_names_its_sample(stored, message):
    with pytest.raises(wdsvid.Error, match=f"sample k: .*{message}"):
        drawn(stored, [1, 1])


@pytest.mark.parametrize("weights", [[], [0, 0], [1, -1], [1, float("nan")], "12", 3, ["a"]])
def test_bad_weights_are_refused_at_once(weights):
    with pytest.raises(wdsvid.UsageError, match="a number for each caption"):
        PickCaption("captions", weights)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captions")
    write_numbered(folder / "a.mp4", 4)
    with (folder / "table.csv").open("w", newline="") as file:
        rows = [
            ["path", "text", "as_json", "as_python"],
            ["a.mp4", THREE, json.dumps(THREE), THREE],
        ]
        csv.writer(file).writerows(rows)
    return packed(folder / "table.csv", folder / "shards")


@pytest.mark.parametrize("name", ["text", "as_json", "as_python"])
def test_a_csvs_lists_give_the_same_draws_on_either_side_of_decode(table, name):
    def captions(*pipeline):
        (batch,) = wdsvid.Loader(table, pipeline, 24, epoch_size=24)
        return batch["caption"]

    before = captions(PickCaption(name), SampleClip(1), Decode())
    assert set(before) == set(THREE)
    assert captions(SampleClip(1), Decode(), PickCaption(name)) == before
    on_batches = SampleClip(1), Decode(), wdsvid.stages.ToDevice("cpu"), PickCaption(name)
    assert captions(*on_batches) == before


def test_a_name_that_a_sample_lacks_is_warned_of(table):
    with pytest.warns(UserWarning, match=r"has no meta\['captions'\], and keeps its caption"):
        assert run(table[0], [PickCaption()])["caption"] == "short"
