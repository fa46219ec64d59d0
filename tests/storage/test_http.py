import itertools
import shutil
import subprocess
import sys
import tarfile
import threading

import numpy as np
import pytest

import wdsvid
from tests.helpers import contents, read_before_in_and_after_a_fork
from tests.http_server import serving
from tests.scenes import write_video
from wdsvid import stages
from wdsvid.storage.cache import PAGE, DiskCache
from wdsvid.storage.store import Store

PIPELINE = [stages.SampleClip(3, stride=2), stages.Decode()]


@pytest.fixture
def server(numbered):
    with serving(numbered) as server:
        yield server


@pytest.fixture(scope="module")
def expected(numbered):
    return contents(wdsvid.Loader(numbered, PIPELINE, 2))


def load(url, num_workers=0, **options):
    return contents(
        wdsvid.Loader(wdsvid.Dataset(url, **options), PIPELINE, 2, num_workers=num_workers)
    )


def test_workers_that_fork_after_the_parent_has_read(server, expected):
    assert load(server.url) == load(server.url, num_workers=2) == expected


def test_a_child_leaves_its_parents_connections_alone(server):
    read_before_in_and_after_a_fork(wdsvid.Dataset(server.url, timeout=5, retries=0))


@pytest.mark.parametrize("fault", ["drop", "stall", "silence", 503, 429])
def test_an_unreliable_server_changes_nothing(server, expected, fault):
    count = itertools.count()
    server.fault = lambda name: fault if next(count) % 4 == 0 else None
    assert load(server.url, timeout=0.3) == expected


@pytest.mark.parametrize("fault", ["drop", "stall", "quiet drop"])
def test_a_retry_continues_at_the_byte_reached(server, numbered, fault):
    faults = iter([fault] * 3)
    server.fault = lambda name: next(faults, None)
    data = Store(timeout=0.5, retries=0).read(f"{server.url}/shard-000000.tar", 1000, 9000)
    assert data == (numbered / "shard-000000.tar").read_bytes()[1000:9000]
    assert [start for _, start, _ in server.requests] == [1000, 5000, 7000, 8000]


def test_a_server_that_ignores_ranges_still_works(server, expected):
    server.honours_range = False
    with pytest.warns(UserWarning, match="ignores Range"):
        assert load(server.url) == expected


@pytest.mark.parametrize(
    ("status", "tries", "message"), [(503, 3, "after 3 tries.*503"), (403, 1, "403.*credentials")]
)
def test_an_outage_is_raised_and_never_skipped(server, status, tries, message):
    server.fault = lambda name: status if name.endswith(".tar") else None
    loader = wdsvid.Loader(
        wdsvid.Dataset(server.url, retries=2), PIPELINE, on_error="skip", prefetch=0
    )
    with pytest.raises(wdsvid.Error, match=rf"shard-\d+\.tar, sample \d+-.*{message}"):
        next(iter(loader))
    assert sum(name.endswith(".tar") for name, _, _ in server.requests) == tries


def test_a_missing_dataset(server):
    with pytest.raises(wdsvid.Error, match=r"no wdsvid\.json there"):
        wdsvid.Dataset(f"{server.url}/elsewhere")


def test_reads_run_concurrently(server):
    together = threading.Barrier(8, timeout=20)  # It breaks unless eight requests wait at once.
    first = itertools.count()

    def hold_the_first_eight(name):
        if name.endswith(".tar") and next(first) < 8:
            together.wait()

    server.fault = hold_the_first_eight
    load(server.url, retries=0)
    assert not together.broken


def test_resuming_reads_nothing_already_consumed(server, numbered):
    loader = wdsvid.Loader(numbered, PIPELINE, 2)
    consumed = {key for key, _, _ in contents(itertools.islice(loader, 6))}
    resumed = wdsvid.Loader(server.url, PIPELINE, 2)
    resumed.load_state_dict(loader.state_dict())
    rest = {key for key, _, _ in contents(resumed)}
    touched = set()
    for name, start, size in server.requests:
        if name.endswith(".tar"):
            with tarfile.open(numbered / name) as tar:
                touched |= {
                    m.name.split(".")[0]
                    for m in tar
                    if start < m.offset_data + m.size and m.offset_data < start + size
                }
    assert touched == rest
    assert (len(rest), rest & consumed) == (10, set())


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    noise = np.random.default_rng(0).integers(256, size=(1500, 32, 48, 3), dtype=np.uint8)
    write_video(folder / "v.mp4", noise, options={"qp": "20", "g": "25", "preset": "ultrafast"})
    wdsvid.pack(folder / "v.mp4", folder / "shards", quiet=True)
    return folder / "shards"


def test_of_a_long_video_only_the_clip_is_fetched_and_only_once(long):
    pipeline = [stages.SampleClip(25), stages.Decode()]
    with serving(long) as server:
        loader = wdsvid.Loader(server.url, pipeline)
        assert contents(loader) == contents(wdsvid.Loader(long, pipeline))
    assert server.sent() == loader.stats()["read_bytes"]
    assert server.sent() < 0.06 * (long / "shard-000000.tar").stat().st_size
    # One for the tables, and one for the packets.
    assert sum(name.endswith(".tar") for name, _, _ in server.requests) == 2


def test_a_long_videos_boxes_and_masks_take_one_request_each(long, tmp_path):
    random = np.random.default_rng(0)
    boxes = np.add((2, 2, 30, 20), random.random((1500, 4)))
    masks = random.random((1500, 32, 48)) < 0.5
    track = {"id": 1, "part": "face", "boxes": boxes, "masks": masks}
    video = long.parent / "v.mp4"
    wdsvid.pack([{"video": video, "tracks": [track]}], tmp_path / "shards", quiet=True)
    pipeline = [lambda one: one | {"video": one["video"][1010:1030]}, stages.PickTrack(())]
    with serving(tmp_path / "shards") as server:
        (batch,) = wdsvid.Loader(server.url, [*pipeline, stages.Decode()])
    assert np.allclose(batch["boxes"][0], boxes[1010:1030])
    assert np.array_equal(batch["masks"][0] > 0, masks[1010:1030])
    assert sum(name.endswith(".tar") for name, _, _ in server.requests) == 4


def cached_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.wdspage"))


def test_the_cache_is_shared_and_keyed_by_content(server, numbered, people, expected, tmp_path):
    assert load(server.url, num_workers=2, cache_dir=tmp_path) == expected
    with serving(numbered) as mirror:
        assert load(mirror.url, cache_dir=tmp_path) == expected
        assert [name for name, _, _ in mirror.requests] == ["wdsvid.json"]
    server.folder = people / "shards"  # Other data under the same names.
    assert load(server.url, cache_dir=tmp_path) == load(people / "shards")


def test_a_damaged_cache_is_refilled(server, expected, tmp_path):
    load(server.url, cache_dir=tmp_path)
    for page in tmp_path.rglob("*.wdspage"):
        page.write_bytes(page.read_bytes()[:-9])
    assert load(server.url, cache_dir=tmp_path) == expected


def test_damage_on_the_server_does_not_stay_in_the_cache(server, numbered, expected, tmp_path):
    server.folder = shutil.copytree(numbered, tmp_path / "damaged")
    shard = server.folder / "shard-000001.tar"
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(wdsvid.Error, match="shard-000001"):
        load(server.url, cache_dir=tmp_path / "cache")
    server.folder = numbered
    assert load(server.url, cache_dir=tmp_path / "cache") == expected


FILL = """
import sys
from pathlib import Path
from wdsvid.storage.cache import PAGE, DiskCache
cache = DiskCache(Path(sys.argv[1]), 10 * PAGE)
for n in range(150):
    page = bytes([n % 40]) * PAGE
    assert cache.read(f"{n % 40}", 5, 9, lambda start, stop: page) == page[5:9]
"""


def test_the_cache_keeps_to_its_size_with_several_processes(tmp_path):
    (tmp_path / "mine.txt").write_text("not the cache's")
    processes = [subprocess.Popen([sys.executable, "-c", FILL, tmp_path]) for _ in range(3)]
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert 5 * PAGE < cached_bytes(tmp_path) <= 10 * PAGE
    assert (tmp_path / "mine.txt").exists()


def test_the_cache_returns_any_range(tmp_path):
    data = np.random.default_rng(0).bytes(3 * PAGE + 77)
    cache = DiskCache(tmp_path, 100 * PAGE)
    for start, stop in [
        (PAGE + 5, PAGE + 9),
        (PAGE - 1, 3 * PAGE),
        (0, 5 * PAGE),
        (3 * PAGE, 3 * PAGE + 70),
    ] * 2:
        assert cache.read("x", start, stop, lambda a, b: data[a:b]) == data[start:stop]


def test_a_repaired_index_replaces_its_cached_damage(numbered, expected, tmp_path):
    folder = shutil.copytree(numbered, tmp_path / "shards")
    index = folder / "shard-000000.wdsidx"
    sound = index.read_bytes()
    index.write_bytes(sound[:-3] + bytes([sound[-3] ^ 1]) + sound[-2:])
    with serving(folder) as server:
        with pytest.raises(wdsvid.Error, match="checksum"):
            load(server.url, cache_dir=tmp_path / "cache")
        index.write_bytes(sound)
        assert load(server.url, cache_dir=tmp_path / "cache") == expected


def test_an_abandoned_pass_stops_retrying(server, numbered):
    noting_shards = [*PIPELINE, lambda sample: sample | {"shard": sample["__url__"]}]
    (first_shard,) = next(iter(wdsvid.Loader(numbered, noting_shards)))["shard"]
    others, is_retrying = set(threading.enumerate()), threading.Event()

    def fail_the_other_shards(name):
        if name.endswith(".tar") and not first_shard.endswith(name):
            is_retrying.set()
            return 503
        return None

    server.fault = fail_the_other_shards
    batches = iter(wdsvid.Loader(wdsvid.Dataset(server.url, retries=1000), PIPELINE, prefetch=8))
    next(batches)
    assert is_retrying.wait(10)
    fetchers = [
        one for one in set(threading.enumerate()) - others if one.name.startswith("wdsvid-fetch")
    ]
    assert fetchers
    batches.close()
    for thread in fetchers:
        thread.join(10)
        assert not thread.is_alive()


@pytest.mark.parametrize(
    "form", ["{}/shard-000000.tar?token=secret", "simplecache::{}", "http://me:secret@127.0.0.1"]
)
def test_urls_that_cannot_work_are_explained_without_their_secrets(server, form):
    with pytest.raises(wdsvid.UsageError, match="storage_options") as caught:
        wdsvid.Dataset(form.format(server.url))
    assert "secret" not in str(caught.value)
