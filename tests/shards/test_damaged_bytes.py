"""Damage gives the right data or a `wdsvid.Error`, even behind checksums that fit."""

import tarfile
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wdsvid
from tests.shards.test_format import container
from tests.shards.test_version_1 import FOLDER
from wdsvid import stages
from wdsvid.shards.format.blocks import BlockWriter
from wdsvid.storage.ranges import all_of

with tarfile.open(FOLDER / "shard-000000.tar") as tar:
    MEMBERS = {
        one.name.split(".", 1)[1]: tar.extractfile(one).read() for one in tar.getmembers()[:5]
    }
INDEX = (FOLDER / "shard-000000.wdsidx").read_bytes()
ODD_VALUES = [
    None,
    -1,
    0,
    3,
    2**31,
    2**63 - 1,
    1.5,
    "",
    "x",
    b"",
    b"\xff" * 48,
    [],
    [[1, 2**40]],
    {},
]


def read_sample(members):
    sample = stages.Parse(seed=0)({"__key__": "k", **members})
    heard = sample["video"][:2].audio() if sample["video"].has_audio else np.zeros(0)
    steps = [stages.PickTrack(()), stages.Resize(8, 8, crop="subject"), stages.Decode()]
    for stage in steps:
        sample = stage(sample)
    return [
        heard.tobytes(),
        sample["caption"],
        *(sample[key].numpy().tobytes() for key in ("video", "masks", "boxes")),
    ]


def read_index(folder, index):
    (folder / "shard-000000.wdsidx").write_bytes(index)
    dataset = wdsvid.Dataset(
        folder / "shard-000000.tar", "frames > 0 and people >= 0 and label != 9"
    )
    return [(sample["__key__"], len(sample["video"])) for sample in dataset]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damaged")
    (folder / "shard-000000.tar").symlink_to(FOLDER / "shard-000000.tar")
    return lambda changed: (
        read_index(folder, changed["index"])
        if "index" in changed
        else read_sample(MEMBERS | changed)
    )


@settings(max_examples=200)
@given(
    st.sampled_from([*MEMBERS, "index"]),
    st.floats(0, 1, exclude_max=True),
    st.binary(max_size=4),
    st.booleans(),
)
def test_changed_or_missing_bytes(read, name, place, patch, is_cut):
    sound = MEMBERS.get(name, INDEX)
    start = int(place * len(sound))
    expected = read({name: sound})
    damaged = sound[:start] + patch + sound[start + len(patch) :] * (not is_cut)
    with suppress(wdsvid.Error):
        assert read({name: damaged}) == expected


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def written(directory, blocks):
    writer = BlockWriter()
    for block in blocks:
        writer.add(block)
    return all_of(writer.finish(directory)), writer.head(directory)


@settings(max_examples=500)
@given(st.sampled_from(["frames.mp", "tracks.mp", "masks.mp", "index"]), st.data())
def test_wrong_values_behind_valid_checksums(read, name, data):
    directory, blocks = container(MEMBERS.get(name, INDEX))
    everything = [*places(directory), *places(blocks)]
    holder, key = everything[data.draw(st.integers(0, len(everything) - 1))]
    old = holder[key]
    same_length = (
        [b"\xff" * len(old), b"\x7f" * len(old), bytes(len(old))] if isinstance(old, bytes) else []
    )
    holder[key] = data.draw(st.sampled_from(same_length + ODD_VALUES))
    member, head = written(directory, blocks)
    changed = {name: member}
    if name == "masks.mp":  # Its checksums are in the tracks member too.
        directory, blocks = container(MEMBERS["tracks.mp"])
        changed["tracks.mp"], _ = written(directory | {"masks_head": head}, blocks)
    tracemalloc.start()
    try:
        with suppress(wdsvid.Error), np.errstate(all="ignore"):
            read(changed)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
