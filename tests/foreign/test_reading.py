"""Indexed tars of other programs are a full dataset."""

import json
import os
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
import webdataset

import wdsvid
from tests.foreign.tars import (
    COUNT,
    assert_is_whole,
    camera,
    index,
    npy,
    sample,
    snapshot,
    video,
    write_tars,
)
from tests.helpers import channels_last, contents, invoke, numbers, packed, sequential
from tests.http_server import Handler, serving
from tests.make_hard_videos import paint
from tests.processes import in_child
from tests.scenes import numbered_jpegs, write_video, write_wav
from wdsvid import stages
from wdsvid.media.write.encode import write_mp4

PIPELINE = [stages.SampleClip(4, stride=2), stages.Decode()]


def stored_members(folder):
    names = []
    for path in folder.rglob("*.wdstar"):
        with tarfile.open(path) as tar:
            names += tar.getnames()
    return [name for name in names if not name.endswith((".mp", ".json"))]


def test_shard_writers_tars_in_place(tars):
    before = snapshot(tars)
    with pytest.raises(wdsvid.Error, match="wdsvid index"):
        wdsvid.Loader(tars, PIPELINE, 2)
    with pytest.raises(wdsvid.Error, match="wdsvid index"):
        wdsvid.Loader(f"{tars}/shard-{{000000..000002}}.tar", PIPELINE, 2)
    assert "Indexed 7 videos of 3 tars" in index(tars).stdout
    assert snapshot(tars, "*.tar") == before
    assert_is_whole(wdsvid.Dataset(tars))
    assert_is_whole(wdsvid.Dataset(f"{tars}/shard-{{000000..000002}}.tar"))
    assert [name.partition("-")[0] for name in sorted(stored_members(tars))] == ["0002", "0005"]
    assert wdsvid.Dataset(tars)["shard-000001.tar/0004.mp4"]["label"] == 4
    stock = webdataset.WebDataset(sorted(map(str, tars.glob("*.tar"))), shardshuffle=False)
    assert [one["txt"] for one in stock.decode()] == [f"clip {n}" for n in range(COUNT)]


def test_a_read_only_folder():
    with tempfile.TemporaryDirectory() as root:
        tars, out = write_tars(Path(root, "tars")), Path(root, "out")
        before = snapshot(tars)
        Path(root).chmod(0o777)
        tars.chmod(0o555)

        def as_a_user():
            if not os.getuid():  # Only the real user changes: another may be unable to import.
                os.setreuid(65534, 0)
            assert "read-only. Give -o" in invoke("index", tars).stderr
            index(tars, "-o", out)

        assert in_child(as_a_user) == 0
        assert snapshot(tars) == before
        assert_is_whole(wdsvid.Dataset(out))
        assert_is_whole(packed(out, Path(root, "again"), workers=1))


def test_ten_seconds_at_two_megabits_add_little_and_are_read_in_ranges(tmp_path):
    frames = np.stack([paint(n, (160, 96), (40, 200, 70)) for n in range(250)])
    sound = np.random.default_rng(0).uniform(-0.5, 0.5, 480_000).astype(np.float32)
    write_mp4(path := tmp_path / "a.mp4", frames, (160, 96), 25, sound, 48000)
    room = 2_500_000 - path.stat().st_size  # Tables depend on the packets' number, not their size.
    content = path.read_bytes() + room.to_bytes(4, "big") + b"free" + bytes(room - 8)
    features = np.zeros((250, 256), np.float32)
    tars = write_tars(tmp_path / "tars", [sample(0) | {"mp4": content, "big.npy": features}])
    with serving(tars) as server:
        assert "Give -o" in invoke("index", f"{server.url}/shard-000000.tar").stderr
        index(f"{server.url}/shard-{{000000..000000}}.tar", "-o", tmp_path / "out")
        server.requests.clear()
        one = wdsvid.Dataset(tmp_path / "out")[0]
        assert numbers(one["video"][[201, 203]]) == [201, 203]
        assert server.sent() < 200_000
    assert sum(map(len, snapshot(tmp_path / "out").values())) < 0.02 * 2_500_000


def test_the_loader_gives_what_it_gives_from_packed_shards(indexed, tmp_path):
    def epoch(location):
        return contents(wdsvid.Loader(location, PIPELINE, 2, shuffle=False, num_workers=0))

    wdsvid.pack(indexed, tmp_path / "packed", strict=True, quiet=True, workers=1)
    assert epoch(indexed) == epoch(tmp_path / "packed")
    clips = list(wdsvid.Dataset(indexed).stream().map(stages.Compose(PIPELINE)))
    assert sorted(one["label"] for one in clips) == list(range(COUNT))
    for one in clips:
        assert numbers(channels_last(one["video"])) == one["frame_indices"].tolist()
    assert len(wdsvid.Dataset(indexed, "meta.score > 1 and frames < 18 and has('camera')")) == 3


def test_buckets_fields_and_resuming(tars):
    index(tars, "--field", "pose=.camera.npy,per=frame")

    def loader():
        buckets = [
            wdsvid.Bucket(height=48, width=80, frames=n, global_batch_size=1) for n in (8, 16)
        ]

        def pipeline(bucket):
            return [stages.Load("pose"), stages.SampleClip(bucket.frames), stages.Decode()]

        return wdsvid.Loader(tars, pipeline, buckets=buckets, num_workers=1)

    batches, first, second = list(loader()), loader(), loader()
    assert sorted(one["video"].shape[1] for one in batches) == [8] * 4 + [16] * 3
    for one in batches:
        frames = numbers(channels_last(one["video"][0]))
        assert frames == one["frame_indices"][0].tolist()
        assert np.array_equal(one["pose"][0], camera(int(one["label"][0]))[frames])
    next(running := iter(first))
    second.load_state_dict(first.state_dict())
    running.close()
    assert contents(second) == contents(batches[1:])


def test_layers_commands_and_packing_again(indexed, tmp_path):
    sources = wdsvid.Dataset(indexed).table()["source"]
    rows = [{"source": one, "rank": n} for n, one in enumerate(sources)]
    wdsvid.add_layer(indexed, "ranks", rows, quiet=True)

    def encode(batch):
        return {"twice": 2 * batch["frame_indices"]}

    wdsvid.compute_layer(indexed, "z", encode, PIPELINE, num_workers=0, quiet=True)
    chosen = wdsvid.Dataset(indexed, "meta.rank >= 2", layers=["ranks", "z"])
    assert_is_whole(chosen, range(2, COUNT))
    assert np.diff(chosen[0]["fields"]["twice"]).tolist() == [4, 4, 4]
    assert "0 problems in 7 samples" in invoke("verify", indexed, "--deep", "--workers", 1).stdout
    size = json.loads(invoke("info", indexed, "--json").stdout)["size_bytes"]
    assert size == sum(
        len(one) for name, one in snapshot(indexed, "*tar").items() if name[0] != "l"
    )
    assert invoke("preview", indexed, "-o", tmp_path / "a.png").exit_code == 0
    assert invoke("extract", indexed, "-o", tmp_path / "files").exit_code == 0
    assert (tmp_path / "files/shard-000000.tar/0001.mp4").read_bytes() == video(13)
    assert np.array_equal(np.load(tmp_path / "files/shard-000000.tar/0001.camera.npy"), camera(1))
    assert_is_whole(packed(tmp_path / "files", tmp_path / "from files", workers=1))
    wdsvid.pack(chosen, tmp_path / "copy", strict=True, quiet=True, workers=1)
    for tar in indexed.glob("*.tar"):
        tar.unlink()
    assert_is_whole(wdsvid.Dataset(tmp_path / "copy", layers=["ranks", "z"]), range(2, COUNT))


def test_unusual_and_bad_samples(tmp_path):
    values = np.arange(6).reshape(2, 3)
    write_wav(tmp_path / "a.wav", [0.5] * 4000, 8000)
    depth = write_video(tmp_path / "d.mp4", [paint(n + 50, (80, 48), (0, 0, 0)) for n in range(5)])
    arrays = {
        "f.npy": np.asfortranarray(values),
        "b.npy": values.astype(">i4"),
        "label.npy": values,
    }
    samples = {
        "arrays": {"mp4": video(5), "words.npy": np.array(["a"]), "depth.mp4": depth.read_bytes()},
        "sound": {"mp4": video(5), "wav": (tmp_path / "a.wav").read_bytes()},
        "two": {"1.mp4": video(5), "1.npy": values, "2.mp4": video(6), "2.npy": -values},
        "still": {"jpg": numbered_jpegs(4)[3], "txt": "A still."},
        "cut": {"mp4": video(5)[:900]},
        "failed": {"json": {"error_message": "HTTP 404"}},
        "short": {"mp4": video(5), "npy": npy(values)[:-8]},
    }
    samples["arrays"] |= arrays
    with webdataset.TarWriter(str(tmp_path / "a.tar")) as writer:
        for key, members in samples.items():
            raw = {one: npy(its) for one, its in members.items() if isinstance(its, np.ndarray)}
            writer.write({"__key__": key, **members, **raw})
    (tars := tmp_path / "tars").mkdir()
    whole = (tmp_path / "a.tar").rename(tars / "a.tar").read_bytes()
    (tars / "b.tar").write_bytes(whole[: whole.index(b"sound.wav") + 600])
    for name in ("c.tar", "d.tar.gz", "e(1).tar"):
        (tars / name).write_bytes(b"<html>")
    result = invoke("index", tars, "--strict", "--field", "depth=.depth.mp4,optional")
    assert result.exit_code == 1
    assert "only real numbers and booleans can be a field: 2 .npy members" in result.stdout
    report = json.loads((tars / "wdsvid-report.json").read_text())
    refused = {one["source"]: one["cause"] for one in report["refused"]}
    assert refused.keys() == {
        *("a.tar/cut.mp4", "a.tar/failed", "a.tar/short.mp4"),
        *("b.tar", "c.tar", "d.tar.gz", "e(1).tar"),
    }
    assert all(cause in result.stderr for cause in refused.values())
    assert ("HTTP 404" in refused["a.tar/failed"], "truncated" in refused["b.tar"]) == (True, True)
    dataset = wdsvid.Dataset(tars)
    assert report["found"] == len(dataset) + len(refused) == 13
    fields = dataset["b.tar/arrays.mp4"]["fields"]
    assert sorted(fields) == ["b", "depth", "f", "label_npy"]
    assert all(np.array_equal(fields[name], values) for name in ("b", "f", "label_npy"))
    assert np.array_equal(fields["depth"].frames(), sequential(depth))
    assert not any("depth" in name for name in stored_members(tars))
    assert dataset["a.tar/sound.mp4"]["video"].has_audio
    assert np.array_equal(dataset["a.tar/two.2.mp4"]["fields"]["npy"], -values)
    assert numbers(dataset["a.tar/still.jpg"]["video"][:]) == [3]
    assert invoke("verify", tars, "--deep", "--workers", 1).exit_code == 0


def test_a_remote_manifest_does_not_send_credentials_to_another_host(tars, tmp_path, monkeypatch):
    seen = set()

    def noting(self, get=Handler.do_GET):
        seen.add((self.server.url, self.headers.get("Authorization")))
        get(self)

    with serving(tars) as theirs, serving(tmp_path / "out") as ours:
        index(f"{theirs.url}/shard-000002.tar", "-o", tmp_path / "out")
        monkeypatch.setattr(Handler, "do_GET", noting)
        options = {"headers": {"Authorization": "dummy"}}
        assert_is_whole(wdsvid.Dataset(ours.url, storage_options=options), [6])
    assert seen == {(ours.url, "dummy"), (theirs.url, None)}
