"""`add_layer`, and reading a stack of layers. Video n of `shards` is called `nn.mp4`."""

import json
import logging
import pickle
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
import webdataset

import wdsvid
from tests.helpers import channels_last, numbers, packed, run
from tests.http_server import serving
from tests.layers.helpers import append_two, tree
from tests.scenes import write_numbered
from wdsvid import stages

PIPELINE = [stages.SampleClip(2), stages.Decode()]
SCORES = [{"source": f"{n:02d}.mp4", "score": n / 2, "caption": f"new {n}"} for n in range(23)]


def add(shards, name, records, **options):
    return wdsvid.add_layer(shards, name, records, quiet=True, **options)


def said(dataset, *keys):
    return [[sample[key] for key in keys] for sample in dataset]


ROWS = [["file_name", "Caption", "score"]]
ROWS += [[f"{n:02d}.mp4", f"café {n}, très bien", f"{n / 2}"] for n in range(23)]
SAVED = {
    "plain": lambda: "\n".join(f'{a},"{b}",{c}' for a, b, c in ROWS).encode(),
    "excel": lambda: "".join(f'{a},"{b}",{c}\r\n' for a, b, c in ROWS).encode("utf-8-sig"),
    "german": lambda: "\r\n".join(
        ["Bewertungen;;", *(f"{a};{b};{c.replace('.', ',')}" for a, b, c in ROWS), ";;"]
    ).encode("cp1252"),
    "unicode text": lambda: "\r\n".join(
        f"{a}\t{b}\t{c.replace('.', ',')}" for a, b, c in ROWS
    ).encode("utf-16"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_spreadsheet_changes_what_is_selected_and_what_batches_say(shards, tmp_path, form):
    (tmp_path / "scores.csv").write_bytes(SAVED[form]())
    summary = add(shards, "scores", tmp_path / "scores.csv")
    assert (summary.samples, summary.written, summary.unmatched) == (23, 23, [])
    dataset = wdsvid.Dataset(shards, "meta.score > 9.2", layers=["scores"])
    (batch,) = wdsvid.Loader(dataset, PIPELINE, 4, shuffle=False, num_workers=1)
    assert batch["caption"] == [f"café {n}, très bien" for n in range(19, 23)]
    assert batch["label"].tolist() == [19, 20, 21, 22]
    assert [one["score"] for one in batch["meta"]] == ["9.5", "10.0", "10.5", "11.0"]
    assert wdsvid.Dataset(shards)[0]["caption"] == "clip 0"


def test_conditions_read_no_tar(shards):
    add(shards, "scores", [{**one, "label": 7} for one in SCORES[:5]])
    for tar in shards.rglob("*.tar"):
        tar.unlink()
    dataset = wdsvid.Dataset(shards, "meta.score >= 1 or label == 7", layers="scores")
    assert dataset.table()["label"] == [7] * 6


def test_a_later_layer_shadows_an_earlier_one_sample_by_sample(shards, tmp_path, caplog):
    add(shards, "first", SCORES[:3])
    (tmp_path / "second.csv").write_text("source,caption,score,kind\n01.mp4,,9,a\n02.mp4,last,,b")
    add(shards, "second", tmp_path / "second.csv")
    with caplog.at_level(logging.WARNING, "wdsvid"):
        dataset = wdsvid.Dataset(shards, layers=["first", "second"])
    assert "layer first lacks 20 of 23 samples" in caplog.text
    assert said(dataset[:4], "caption", "meta") == [
        ["new 0", {"score": 0}],
        ["new 1", {"score": "9", "kind": "a"}],
        ["last", {"score": 1, "kind": "b"}],
        ["clip 3", {}],
    ]
    for order, wanted in ((1, ["01.mp4", "02.mp4"]), (-1, ["02.mp4"])):
        chosen = wdsvid.Dataset(shards, "meta.score >= 1", layers=["first", "second"][::order])
        assert chosen.table()["source"] == wanted


def test_arrays_and_tracks_go_with_any_clip(shards):
    masks, keys = np.zeros((12, 48, 80), bool), wdsvid.Dataset(shards).keys()
    for n, mask in enumerate(masks):
        mask[4:20, n : n + 9] = True
    track = {"id": 5, "part": "face", "masks": masks, "boxes": np.tile([1.0, 2, 30, 40], (12, 1))}
    fields = {"pose": {"array": np.arange(12) * 3, "per": "frame"}}
    text = torch.linspace(0, 1, 6).bfloat16()
    add(
        shards,
        "more",
        [{"key": keys[2], "text": text, "tracks": [track], "fields": fields}],
        on="key",
    )
    dataset = pickle.loads(pickle.dumps(wdsvid.Dataset(shards, layers=["more"])))
    pipeline = [
        stages.PickTrack("face"),
        stages.Load("text", "pose"),
        stages.SampleClip(3, stride=4),
    ]
    loader = wdsvid.Loader(dataset, [*pipeline, stages.Decode()], num_workers=1)
    (batch,) = loader
    painted = numbers(channels_last(batch["video"][0]))
    assert (loader.left_out, batch["person_id"].item()) == (22, 5)
    assert np.array_equal(batch["masks"][0], masks[painted])
    assert batch["pose"][0].tolist() == [3 * n for n in painted]
    assert batch["text"][0].equal(text)
    assert list(pickle.loads(pickle.dumps(dataset[2]))["tracks"]) == [5]


def test_rows_that_match_no_sample_are_reported(shards, caplog):
    summary = add(shards, "scores", [*SCORES[:2], {"source": "gone.mp4", "score": 1}])
    assert summary.unmatched == ["record 2 (gone.mp4)"]
    assert "1 row matched no sample: record 2 (gone.mp4)" in caplog.text


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([{"source": "videos/00.mp4"}], r"none of 1 record names a sample.*such as '00.mp4'"),
        ([{"name": "00.mp4"}], "record 0: it has no column `source`"),
        ([SCORES[0], SCORES[0] | {"score": 3}], "record 0 and record 1 give 00.mp4 different"),
        ([SCORES[0], SCORES[1] | {"caption": 5}], "record 1: caption is 5"),
        ([SCORES[0] | {"masks": np.ones(3)}], "a name that samples already use"),
        ([SCORES[0] | {"x": np.array([None, 1])}], "never unpickled"),
        (
            [SCORES[0] | {"fields": {"x": {"array": [1], "per": "frame"}}}],
            "1 row, but .* 10 frames",
        ),
        ([SCORES[0] | {"tracks": [{"id": 1, "part": "a", "valid_frames": [10]}]}], "out of range"),
    ],
)
def test_a_bad_record_is_named_and_nothing_is_written(shards, records, words):
    with pytest.raises(wdsvid.Error, match=words):
        add(shards, "scores", records)
    assert not (shards / "layers").exists()


def test_spans_are_named_by_their_times_and_take_no_tracks_of_the_whole(tmp_path):
    path = write_numbered(tmp_path / "a.mp4", 50)
    spans = [{"video": path, "source": "a.mp4", "start": n, "end": n + 1} for n in (0, 1)]
    dataset = packed(spans, tmp_path / "out", workers=1)
    add(
        dataset,
        "x",
        [{"source": "a.mp4", "n": 0}, {"source": "a.mp4", "start": 1, "end": 2, "n": 1}],
    )
    assert said(wdsvid.Dataset(tmp_path / "out", layers="x"), "meta") == [[{"n": 0}], [{"n": 1}]]
    track = {"id": 1, "part": "face", "valid_frames": [3]}
    with pytest.raises(wdsvid.Error, match=r'cut or re-encoded.*on="key"'):
        add(dataset, "y", [{"source": "a.mp4", "tracks": [track]}])


def test_the_same_call_adds_only_what_is_missing_and_other_values_need_overwrite(shards):
    more = [*SCORES, {"source": "24.mp4", "score": 12}]
    add(shards, "scores", more)
    before, folder = tree(shards / "layers"), shards / "layers"
    assert add(shards, "scores", more).written == 0
    with pytest.raises(wdsvid.UsageError, match=r"other values than record 0\. .*overwrite=True"):
        add(shards, "scores", [SCORES[0] | {"score": 5}, *SCORES[1:]])
    assert tree(folder) == before
    append_two(shards)
    summary = add(shards, "scores", more)
    assert (summary.written, summary.samples) == (1, 24)
    assert {name for name in before if tree(folder)[name] != before[name]} == {
        "scores/wdsvid-layer.json"
    }
    (folder / "scores/notes.txt").write_text("mine")
    add(shards, "scores", [SCORES[0] | {"score": 5}], overwrite=True)
    assert len(wdsvid.Dataset(shards, "meta.score > 0", layers="scores")) == 1
    assert len(tree(folder)) == 4


def test_a_checkpoint_covers_a_layer_only_if_it_decides_the_order(shards):
    add(shards, "scores", SCORES)
    state = wdsvid.Loader(shards, PIPELINE).state_dict()
    wdsvid.Loader(wdsvid.Dataset(shards, layers="scores"), PIPELINE).load_state_dict(state)
    chosen = wdsvid.Dataset(shards, "meta.score > 1", layers="scores")
    with pytest.raises(wdsvid.UsageError, match="other data"):
        wdsvid.Loader(chosen, PIPELINE).load_state_dict(state)


def test_a_layer_can_lie_apart_from_a_base_that_is_read_only(shards, tmp_path):
    with serving(shards) as base:
        add(base.url, tmp_path / "apart", SCORES)
        with serving(tmp_path / "apart") as layer:
            dataset = wdsvid.Dataset(base.url, layers=layer.url, cache_dir=tmp_path / "cache")
            assert run(dataset[4], PIPELINE)["caption"] == "new 4"
    assert wdsvid.Dataset(shards / "shard-000001.tar", layers=tmp_path / "apart")[0]["meta"]
    for name, words in (("a.b", "letters, digits"), (shards, "holds a dataset")):
        with pytest.raises(wdsvid.UsageError, match=words):
            add(shards, name, SCORES)


def test_a_layer_of_other_data_is_refused_by_name(shards, tmp_path):
    add(shards, "scores", SCORES)
    write_numbered(tmp_path / "other/00.mp4", 11)
    packed(tmp_path / "other", tmp_path / "out", workers=1)
    shutil.copytree(shards / "layers", tmp_path / "out/layers")
    for call in (
        lambda: wdsvid.Dataset(tmp_path / "out", layers="scores"),
        lambda: add(tmp_path / "out", "scores", SCORES),
    ):
        with pytest.raises(wdsvid.Error, match="layers/scores: the layer was made for other data"):
            call()
    with pytest.raises(wdsvid.Error, match="layers/typo: there is no finished layer"):
        wdsvid.Dataset(shards, layers="typo")


@pytest.mark.parametrize("pattern", ["*.tar", "*.wdsidx", "*.json"])
def test_damage_is_refused_by_name_and_never_misread(shards, pattern):
    records = [
        one | {"text": np.arange(50 + 2500 * (n == 1)) + n} for n, one in enumerate(SCORES[:3])
    ]
    add(shards, "scores", records)

    def read():
        dataset = wdsvid.Dataset(shards, "meta.score >= 0", layers="scores")
        return [
            (s["caption"], s["meta"], np.asarray(s["fields"]["text"]).tolist()) for s in dataset
        ]

    expected, path = read(), min((shards / "layers/scores").glob(pattern))
    whole, refusals = path.read_bytes(), 0
    places = np.random.default_rng(0).choice(np.flatnonzero(np.frombuffer(whole, "u1")), 60)
    flipped = (whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in places)
    for content in (None, b"", whole[: len(whole) // 2], *flipped):
        path.unlink() if content is None else path.write_bytes(content)
        try:
            assert read() == expected
        except wdsvid.Error as error:
            assert "layers/scores" in str(error)
            refusals += 1
    assert refusals > 20


def test_webdataset_and_gnu_tar_open_a_layers_tars(shards, tmp_path):
    text = torch.linspace(0, 1, 6).bfloat16()
    add(shards, "scores", [one | {"text": text + n} for n, one in enumerate(SCORES)])
    tars, keys = sorted((shards / "layers/scores").glob("*.tar")), wdsvid.Dataset(shards).keys()
    samples = list(webdataset.WebDataset([*map(str, tars)], shardshuffle=False).decode())
    assert [one["__key__"] for one in samples] == keys
    assert [one["json"]["caption"] for one in samples] == [one["caption"] for one in SCORES]
    assert safetensors.torch.load(samples[3]["text.safetensors"])["text"].equal(text + 3)
    subprocess.run(["tar", "xf", tars[0], "-C", tmp_path], check=True)
    assert json.loads((tmp_path / f"{keys[0]}.json").read_text())["meta"] == {"score": 0}


def test_a_stopped_replacement_goes_on_only_with_overwrite(shards, monkeypatch):
    add(shards, "scores", SCORES)
    with pytest.raises(wdsvid.UsageError, match="other values than these records"):
        add(shards, "scores", SCORES[:5])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("wdsvid.packing.layers.writing._manifest", lambda *_: 1 / 0)
        add(shards, "scores", SCORES[:5], overwrite=True)
    with pytest.raises(wdsvid.UsageError, match="it was being replaced"):
        add(shards, "scores", SCORES[:1])
    assert len(wdsvid.Dataset(shards, "meta.score >= 0", layers="scores")) == 23
    assert "It keeps 5 samples" in str(add(shards, "scores", SCORES[:5], overwrite=True))


def test_nan_changes_nothing(shards, tmp_path):
    record = {"source": "00.mp4", "caption": float("nan"), "n": float("nan")}
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    for name, given in {"a": [record], "b": tmp_path / "a.jsonl"}.items():
        add(shards, name, given)
        assert said(wdsvid.Dataset(shards, layers=name)[:1], "caption", "meta") == [["clip 0", {}]]
