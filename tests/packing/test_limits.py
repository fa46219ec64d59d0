import json
import os
import struct

import pytest

import wdsvid
from tests.http_server import serving
from tests.scenes import numbered_jpegs, refusal, write_images, write_numbered
from wdsvid.packing.state import Outline
from wdsvid.sources.parsing import text


def test_a_huge_frame(tmp_path):
    image = bytearray(numbered_jpegs(1)[0])
    struct.pack_into(">HH", image, image.index(b"\xff\xc0") + 5, 100, 20000)
    write_images(tmp_path / "v", [image] * 2)
    assert "20000x100, over the limit of 16384" in refusal(tmp_path / "v", tmp_path / "out")


@pytest.mark.parametrize("depth", [101, 100_000])
def test_deep_json(tmp_path, depth):
    write_numbered(tmp_path / "in/v.mp4", 2)
    (tmp_path / "in/v.json").write_text('{"a":' + "[" * depth + "]" * depth + "}")
    assert "limit of 100 levels" in refusal(tmp_path / "in", tmp_path / "out")


def test_large_json(tmp_path):
    write_numbered(tmp_path / "in/v.mp4", 2)
    (tmp_path / "in/v.json").write_text(json.dumps({}))
    os.truncate(tmp_path / "in/v.json", 2**30 + 1)
    assert "v.json: it is over the limit of 1024 MiB" in refusal(tmp_path / "in", tmp_path / "out")


def test_a_pipe_is_not_waited_for(tmp_path):
    (tmp_path / "in").mkdir()
    os.mkfifo(tmp_path / "in/v.mp4")
    assert "pipe" in refusal(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize(
    "script",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}/real.ts\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile real.ts\n",
    ],
)
def test_a_playlist_opens_nothing(tmp_path, script):
    write_numbered(tmp_path / "real.ts", 5)
    with serving(tmp_path) as server:
        (tmp_path / "v.mp4").write_text(script.format(url=server.url))
        assert "not a video in a format" in refusal(tmp_path / "v.mp4", tmp_path / "out")
    assert not server.requests


def test_a_sidecar_that_the_memory_cannot_hold_costs_only_its_video(tmp_path, monkeypatch):
    def decode(text):
        raise MemoryError

    for name in "ab":
        write_numbered(tmp_path / f"in/{name}.mp4", 2)
    (tmp_path / "in/a.json").write_text("{}")
    monkeypatch.setattr(text._DECODER, "decode", decode)
    summary = wdsvid.pack(tmp_path / "in", tmp_path / "out", workers=1)
    assert summary.packed == 1
    assert "a.json: it is too large for the memory" in summary.refused[0].cause


def test_the_refusals_are_not_read_again_for_each_shard(tmp_path, monkeypatch):
    write_numbered(tmp_path / "v.mp4", 2)
    loads, load = [], Outline.load
    monkeypatch.setattr(Outline, "load", lambda output: loads.append(1) or load(output))

    def count(shards):
        loads.clear()
        records = [{"video": tmp_path / "v.mp4", "source": str(n)} for n in range(shards)]
        wdsvid.pack(records, tmp_path / str(shards), shard_size=1, workers=1)
        return len(loads)

    assert count(1) == count(5)
