"""`pack(dataset, out)`, and layers over rows."""

import numpy as np
import pytest

import wdsvid
from tests.helpers import invoke, numbers, packed
from tests.layers.helpers import tree
from tests.layers.test_adding import SCORES, add, said
from tests.layers.test_computing import cached, compute, remove_base
from tests.scenes import write_numbered


def test_a_subset_and_its_layers_are_a_dataset_of_their_own(shards, tmp_path):
    track = {"id": 4, "part": "face", "masks": np.ones((30, 48, 80), bool)}
    add(shards, tmp_path / "scores", [*SCORES[:20], SCORES[20] | {"tracks": [track]}, *SCORES[21:]])
    compute(shards)
    chosen = wdsvid.Dataset(shards, "meta.score >= 8", layers=[tmp_path / "scores", "vae"])
    wdsvid.pack(chosen, out := tmp_path / "smaller", quiet=True, workers=1, shuffle=True)
    assert invoke("verify", out).exit_code == 0
    assert wdsvid.Dataset(out)["20.mp4"]["caption"] == "clip 20"
    copy = wdsvid.Dataset(out, layers=["scores", "vae"])
    assert sorted(copy.keys()) == chosen.keys() != copy.keys()
    for sample in chosen:
        other = copy[sample["__key__"]]
        assert all(other[key] == sample[key] for key in ("caption", "label", "meta"))
        assert numbers(other["video"].frames()) == [*range(10 + sample["label"])]
        assert np.array_equal(other["fields"]["latents"], sample["fields"]["latents"])
    assert copy["20.mp4"]["tracks"][4]["face"].valid_frames.tolist() == [*range(30)]

    whole = tree(out / "layers")
    invoke("layer", "remove", out, "vae")
    wdsvid.pack(chosen, out, quiet=True, workers=1, append=True)
    assert tree(out / "layers") == whole
    remove_base(out)
    assert len(list(wdsvid.Loader(copy, cached(None)))) == 7
    with pytest.raises(wdsvid.UsageError, match="might not fit re-encoded"):
        wdsvid.pack(chosen, tmp_path / "other", transcode=True)


def test_rows_each_get_their_own_values_and_keep_them_in_a_subset(tmp_path):
    path = write_numbered(tmp_path / "a.mp4", 4)
    rows = [{"video": path, "source": "a.mp4", "caption": caption} for caption in "xyz"]
    dataset = packed(rows, tmp_path / "out", workers=1)
    add(dataset, "each", [{"source": "a.mp4", "n": n} for n in range(3)])
    add(dataset, "all", [{"source": "a.mp4", "score": 7}])
    compute(
        dataset, "text", lambda b: {"code": np.array([*map(ord, b["caption"])])}, [], buckets=()
    )
    names = ["each", "all", "text"]
    chosen = wdsvid.Dataset(tmp_path / "out", "meta.n > 0", layers=names)
    wdsvid.pack(chosen, tmp_path / "some", quiet=True, workers=1)
    assert said(wdsvid.Dataset(tmp_path / "some", layers=names), "caption", "meta") == [
        [caption, {"n": n, "score": 7, "code": ord(caption)}] for n, caption in ((1, "y"), (2, "z"))
    ]


def test_an_id_says_which_row_a_record_is_for(tmp_path):
    path = write_numbered(tmp_path / "a.mp4", 4)
    rows = [{"video": path, "source": "a.mp4", "id": f"q{n}"} for n in range(3)]
    dataset = packed(rows, tmp_path / "out", workers=1)
    add(dataset, "sorted", [{"source": "a.mp4", "id": f"q{n}", "n": n} for n in (2, 0, 1)])
    summary = add(dataset, "one", [{"source": "a.mp4", "id": f"q{n}", "m": n} for n in (2, 5)])
    assert summary.unmatched == ["record 1 (a.mp4)"]
    assert [one["meta"] for one in wdsvid.Dataset(tmp_path / "out", layers=["sorted", "one"])] == [
        {"id": "q0", "n": 0},
        {"id": "q1", "n": 1},
        {"id": "q2", "n": 2, "m": 2},
    ]


def test_the_calls_that_made_its_layers_find_a_subset_whole(shards, tmp_path):
    add(shards, "scores", SCORES)
    compute(wdsvid.Dataset(shards, layers="scores"))
    wdsvid.pack(wdsvid.Dataset(shards, layers=["scores", "vae"])[18:], tmp_path / "out", quiet=True)
    assert add(tmp_path / "out", "scores", SCORES).written == 0
    assert compute(wdsvid.Dataset(tmp_path / "out", layers="scores")).written == 0
