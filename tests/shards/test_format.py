"""Shards read by following docs/format.md alone, with none of wdsvid's code."""

import hashlib
import json
import struct
import tarfile
import zlib
from fractions import Fraction
from math import floor

import av
import msgpack
import numpy as np
import pytest
import webdataset

from tests.helpers import extent, numbers, packed, sequential
from tests.make_hard_videos import read_number
from tests.scenes import Person, write_numbered

SUFFIXES = ["json", "frames.mp", "tracks.mp", "masks.mp", "mp4"]


def container(data):
    outer = msgpack.unpackb(data)
    assert list(outer) == ["crc", "directory", "blocks"]
    crc, length = struct.unpack_from(">I", data, 6)[0], struct.unpack_from(">I", data, 21)[0]
    assert crc == zlib.crc32(data[25 : 25 + length]) == zlib.crc32(outer["directory"])
    directory, blocks, position = (
        msgpack.unpackb(zlib.decompress(outer["directory"])),
        [],
        37 + length,
    )
    for size, crc in struct.iter_unpack("<II", directory["blocks"]):
        assert zlib.crc32(data[position : position + size]) == crc
        blocks.append(msgpack.unpackb(zlib.decompress(data[position : position + size])))
        position += size
    assert position == len(data)
    return directory, blocks


def column(blocks, table, name, dtype):
    count = -(-table["rows"] // table["block_rows"])
    return np.frombuffer(b"".join(b[name] for b in blocks[table["first_block"] :][:count]), dtype)


def samples(folder):
    urls = [str(path) for path in sorted(folder.glob("*.tar"))]
    return {
        json.loads(s["json"])["source"]: s for s in webdataset.WebDataset(urls, shardshuffle=False)
    }


@pytest.mark.parametrize("name", ["h264_open_gop.mp4", "cut_at_cra.mkv", "cut_edit_list.mp4"])
def test_a_frame_can_be_decoded_from_the_table(hard, hard_shards, name):
    sample = samples(hard_shards)[name]
    directory, blocks = container(sample["frames.mp"])
    rgb = directory["streams"]["rgb"]
    assert directory["checksums"] == {
        s: zlib.crc32(sample[s]) for s in SUFFIXES if s != "frames.mp"
    }
    ticks = column(blocks, rgb["frames"], "time", "<i8") - rgb["visible"][0]
    np.testing.assert_allclose(
        ticks * np.divide(*rgb["time_base"]), hard[1][name]["times"], atol=1e-3
    )

    offsets = column(blocks, rgb["packets"], "offset", "<i8")
    sizes, crcs = (column(blocks, rgb["packets"], key, "<u4") for key in ("size", "crc"))
    wanted, entry = (
        int(column(blocks, rgb["frames"], key, "<u4")[45]) for key in ("packet", "entry")
    )
    decoder, frames = av.CodecContext.create(rgb["codec"]["name"], "r"), []
    decoder.extradata, decoder.thread_count = rgb["codec"]["extradata"], 1
    for number in range(entry, wanted + 1):
        packet = av.Packet(int(sizes[number]))
        packet.update(sample[rgb["member"]][offsets[number] :][: sizes[number]])
        assert zlib.crc32(bytes(packet)) == crcs[number]
        packet.pts = number
        frames += decoder.decode(packet)
    (frame,) = [frame for frame in frames + decoder.decode(None) if frame.pts == wanted]
    assert read_number(frame.to_ndarray(format="rgb24", threads=1)) == hard[1][name]["numbers"][45]
    assert wanted - entry < 25


def test_boxes_and_masks_can_be_read(people):
    sample = samples(people / "shards")["set/videos/two.mp4"]
    (directory, box_blocks), (_, mask_blocks) = (
        container(sample["tracks.mp"]),
        container(sample["masks.mp"]),
    )
    (part,) = [part for part in directory["parts"] if (part["person"], part["part"]) == (2, "face")]
    assert (part["valid"], part["control_frame"], part["object_id"]) == ([[0, 160]], 8, 4)
    boxes = box_blocks[dict(part["boxes"])[100 // directory["box_frames"]]]
    row = np.frombuffer(boxes["frame"], "<u4").tolist().index(100)
    box = np.array(Person(2).box("face", 100))
    np.testing.assert_array_equal(
        np.frombuffer(boxes["box"], "<f8").reshape(-1, 4)[row], box + 0.25
    )
    head_size = 37 + struct.unpack_from(">I", sample["masks.mp"], 21)[0]
    assert directory["masks_head"] == sample["masks.mp"][:head_size]
    masks = mask_blocks[dict(part["masks"])[100 // directory["mask_frames"]]]
    ((_, left, top, width, height, bits),) = [mask for mask in masks if mask[0] == 100]
    pixels = np.unpackbits(
        np.frombuffer(zlib.decompress(bits), np.uint8).reshape(height, -1), axis=1
    )
    np.testing.assert_array_equal(extent(pixels[:, :width]) + np.array([left, top] * 2), box)


def test_manifest_and_index_copy_from_the_tars(numbered):
    manifest = json.loads((numbered / "wdsvid.json").read_text())
    assert (manifest["wids_version"], manifest["wdsvid_version"]) == (1, 1)
    frames = []
    for entry in manifest["shardlist"]:
        path = numbered / entry["url"]
        assert entry["filesize"] == path.stat().st_size
        assert entry["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
        directory, blocks = container(path.with_suffix(".wdsidx").read_bytes())
        columns = {name: blocks[number] for name, number in directory["columns"].items()}
        with tarfile.open(path) as tar:
            members = tar.getmembers()
        assert [m.name for m in members] == [
            f"{key}.{s}" for key in columns["key"] for s in SUFFIXES
        ]
        assert [(m.offset_data, m.size) for m in members] == list(
            struct.iter_unpack("<qq", columns["places"])
        )
        assert len(members) == 5 * entry["nsamples"]
        assert all(member.size and member.mtime == 0 for member in members)
        frames += np.frombuffer(columns["frames"], "<u4").tolist()
    assert frames == list(range(10, 33))


def test_fields_can_be_read(tmp_path):
    video, heard = (
        write_numbered(tmp_path / "a.mp4", 30),
        np.arange(9000, dtype="<i4").reshape(9, -1),
    )
    fields = {"control": {"video": video}, "heard": {"array": heard, "rate": 7}}
    span = {"start_frame": 14, "end_frame": 25}
    packed([{"video": video, "source": "a.mp4", "fields": fields, **span}], out := tmp_path / "out")
    (shard,), base = (
        json.loads((out / "wdsvid.json").read_text())["shardlist"],
        samples(out)["a.mp4"],
    )
    tar = (path := out / shard["fields"]["url"]).read_bytes()
    assert shard["fields"]["sha256"] == hashlib.sha256(tar).hexdigest()
    index, blocks = container(path.with_suffix(".wdsidx").read_bytes())
    assert index["base_sha256"] == shard["sha256"]
    key = base["__key__"]
    places = msgpack.unpackb(blocks[zlib.crc32(key.encode()) % index["locator_blocks"]][key])
    members = {suffix: tar[offset:][:size] for suffix, (offset, size) in places.items()}
    (stock,) = webdataset.WebDataset(str(path), shardshuffle=False)
    assert members == {suffix: data for suffix, data in stock.items() if suffix[:2] != "__"}

    description = members.pop("fields.mp")
    listing = {"kinds": {"control": "video", "heard": "array"}}
    listing["crc"] = struct.unpack_from(">I", description, 6)[0]
    assert container(base["frames.mp"])[0]["fields"] == listing
    directory, blocks = container(description)
    assert directory["checksums"] == {suffix: zlib.crc32(data) for suffix, data in members.items()}
    entry = directory["fields"]["control"]
    assert (entry["channels"], entry["dtype"], entry["frames"]["rows"]) == (3, "U8", 11)
    (tmp_path / "control.mp4").write_bytes(members[entry["member"]])
    assert numbers(sequential(tmp_path / "control.mp4")) == [*range(14, 25)]

    entry = directory["fields"]["heard"]
    data, step = members[entry["member"]], entry["chunk_bytes"]
    crcs = [zlib.crc32(data[n : n + step]) for n in range(0, len(data), step)]
    assert column(blocks, entry["chunks"], "crc", "<u4").tolist() == crcs
    values = np.frombuffer(data, "<i4", offset=entry["offset"]).reshape(entry["shape"])
    start, rate = Fraction(entry["start"]), Fraction(entry["rate"])
    rows = [floor((Fraction(n, 25) - start) * rate) for n in range(11)]
    np.testing.assert_array_equal(values[rows], heard[np.arange(14, 25) * 7 // 25])


def test_every_sample_has_the_same_keys_and_types(people, hard_shards, numbered):
    def schema(value):
        if isinstance(value, dict):
            return tuple((key, schema(item)) for key, item in value.items() if key[:2] != "__")
        return (schema(value[0]),) if isinstance(value, list) else type(value)

    urls = [
        str(path)
        for folder in (people / "shards", hard_shards, numbered)
        for path in folder.glob("*.tar")
    ]
    decoded = webdataset.WebDataset(urls, shardshuffle=False).decode()
    assert len({schema(sample) for sample in decoded}) == 1


def test_the_key_of_a_source(numbered):
    digest = hashlib.sha256(b"07.mp4").hexdigest()
    assert samples(numbered)["07.mp4"]["__key__"] == f"07-{digest[:20]}"
