"""Passing and lasting faults of storage, while packing and while reading."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from email.utils import formatdate
from itertools import count
from pathlib import Path

import fsspec
import pytest

import wdsvid
from tests.helpers import files_in, numbers, packed
from tests.http_server import serving
from tests.scenes import write_numbered
from wdsvid.storage import faults, inputs

OPTIONS = {"quiet": True, "workers": 1, "shard_size": "10kB"}

pytestmark = pytest.mark.filterwarnings("ignore:.*ignores Range")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(faults, "FIRST_PAUSE", 0.0005)
    inputs.witnesses.clear()  # Ports are used again.
    inputs._failing.clear()


@pytest.fixture
def server(tmp_path):
    for frames, name in enumerate("abc", 2):
        write_numbered(tmp_path / f"served/{name}.mp4", frames)
    with serving(tmp_path / "served") as running:
        running.rows = tmp_path / "rows.csv"
        running.rows.write_text("path\n" + "".join(f"{running.url}/{n}.mp4\n" for n in "abc"))
        yield running


def lengths(out):
    return [len(one["video"]) for one in wdsvid.Dataset(out)]


@pytest.mark.parametrize("fault", [503, 429, "hang up", "drop"])
def test_a_brief_outage_costs_a_pack_nothing(server, tmp_path, fault):
    requests = count()
    server.fault = lambda name: fault if name == "b.mp4" and next(requests) % 8 < 5 else None
    packed(server.rows, tmp_path / "out", **OPTIONS)
    assert lengths(tmp_path / "out") == [2, 3, 4]


def test_inputs_of_no_stated_length(server, tmp_path):
    server.honours_range = server.states_length = False
    packed(server.rows, tmp_path / "out", **OPTIONS)
    assert lengths(tmp_path / "out") == [2, 3, 4]


@pytest.mark.parametrize("status", [503, 403])
def test_one_input_that_keeps_failing_is_refused_and_appended_later(server, tmp_path, status):
    server.fault = lambda name: status if name == "b.mp4" else None
    (refusal,) = wdsvid.pack(server.rows, tmp_path / "out", **OPTIONS).refused
    assert all(text in refusal.cause for text in ("b.mp4", str(status), "--append"))
    server.fault = lambda name: None
    packed(server.rows, tmp_path / "out", append=True, **OPTIONS)
    assert lengths(tmp_path / "out") == [2, 4, 3]


@pytest.mark.parametrize("fault", [503, 403, "hang up"])
def test_a_host_that_fails_as_a_whole_stops_the_pack(server, tmp_path, fault):
    out, seen = tmp_path / "out", Counter()

    def from_the_third_video_on(name):
        seen[name] += (out / ".packing").exists()
        return fault if seen["c.mp4"] else None

    server.fault = from_the_third_video_on
    with pytest.raises(wdsvid.Error, match=r"failing as a whole.*same command again"):
        wdsvid.pack(server.rows, out, **OPTIONS)
    assert not (out / "wdsvid.json").exists()
    first = (out / "shard-000000.tar").stat().st_ino
    server.fault = lambda name: None
    packed(server.rows, out, **OPTIONS)
    assert (lengths(out), (out / "shard-000000.tar").stat().st_ino) == ([2, 3, 4], first)


def test_an_outage_is_not_taken_for_a_missing_source(server, tmp_path):
    server.fault = lambda name: 503
    with pytest.raises(wdsvid.Error, match=r"failing as a whole.*503"):
        wdsvid.pack(f"{server.url}/a.mp4", tmp_path / "out", **OPTIONS)


@pytest.mark.parametrize("form", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_a_server_is_waited_for_as_it_asks(numbered, form):
    with serving(numbered) as server:
        until, server.retry_after = time.monotonic() + 0.9, form()
        server.fault = lambda name: 429 if time.monotonic() < until else None
        assert len(wdsvid.Dataset(server.url, retries=1)) == 23
        server.fault, server.retry_after = lambda name: 429, "601"
        with pytest.raises(wdsvid.Error, match="601 s, over the limit of 600"):
            wdsvid.Dataset(server.url)


@pytest.mark.parametrize("suffix", [".tar", ".wdsidx", ".json"])
def test_a_hang_up_with_no_length_is_no_damage(tmp_path, suffix):
    packed(write_numbered(tmp_path / "a.mp4", 3), tmp_path / "out")
    with serving(tmp_path / "out") as server:
        server.honours_range = server.states_length = False
        once = iter(["quiet drop"])
        server.fault = lambda name: next(once, None) if name.endswith(suffix) else None
        dataset = wdsvid.Dataset(server.url, cache_dir=tmp_path / "cache")
        assert numbers(dataset[0]["video"].frames()) == [0, 1, 2]
        assert next(once, None) is None


def test_a_name_is_never_a_pattern(tmp_path):
    video, bucket = write_numbered(tmp_path / "a.mp4", 2), f"memory://{tmp_path.name}"
    names = "set2", "set[2]", "set[2]", "set*", "set*", "set{2,3}", "set{2,3}"
    for name in names:
        wdsvid.pack(video, f"{bucket}/{name}", overwrite=True, **OPTIONS)
    packed(video, tmp_path / "local")
    memory = fsspec.filesystem("memory")
    assert {path: memory.cat_file(path) for path in memory.find(bucket)} == {
        f"/{tmp_path.name}/{name}/{file}": data
        for name in names
        for file, data in files_in(tmp_path / "local").items()
    }


def in_a_closed_process(script, *arguments, home):
    """It knows no credentials or proxies, and looks up no cloud's metadata."""
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "NO_GCE_CHECK": "true",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "HF_ENDPOINT": arguments[0],
    }
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def hub(numbered, tmp_path):
    """The files that the Hub's API would answer with, for the dataset someone/clips."""
    pytest.importorskip("huggingface_hub")
    root = tmp_path / "hub"
    shutil.copytree(numbered, root / "datasets/someone/clips/resolve/main")
    files = [
        {"type": "file", "path": one.name, "size": one.stat().st_size, "oid": "0" * 40}
        for one in numbered.iterdir()
    ]
    (root / "tree.json").write_text(json.dumps(files))
    (root / "repo.json").write_text(json.dumps({"id": "someone/clips", "sha": "0"}))
    with serving(root) as server:
        server.file_of = lambda name: (
            ("tree.json" if "/tree/" in name else "repo.json") if name.startswith("api/") else name
        )
        yield server


ON_THE_HUB = """
import sys, wdsvid
options = {"endpoint": sys.argv[1], "token": False}
dataset = wdsvid.Dataset("hf://datasets/someone/clips", storage_options=options)
loader = wdsvid.Loader(dataset, [wdsvid.stages.Decode()], num_workers=2)
print(sum(1 for epoch in range(2) for batch in loader))
"""


@pytest.mark.slow
def test_the_hubs_api_is_asked_only_a_few_times(hub, tmp_path):
    assert in_a_closed_process(ON_THE_HUB, hub.url, home=tmp_path) == "46\n"
    assert 1 <= sum(name.startswith("api/") for name, _, _ in hub.requests) <= 4


REFUSED = """
import sys, wdsvid
url, protocol = sys.argv[1:]
account = f"AccountName=dummy;AccountKey=ZHVtbXk=;BlobEndpoint={url}/dummy"
options = {
    "hf": {"endpoint": url, "token": False},
    "gs": {"endpoint_url": url, "token": "anon", "project": "dummy"},
    "az": {"connection_string": account},
}
try:
    wdsvid.Dataset(f"{protocol}://datasets/someone/clips", storage_options=options[protocol])
except wdsvid.Error as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "package"), [("hf", "huggingface_hub"), ("gs", "gcsfs"), ("az", "adlfs")]
)
def test_refused_access_is_said_at_once(hub, tmp_path, protocol, package):
    pytest.importorskip(package)
    hub.fault = lambda name: None if name.startswith("api/") else 403
    assert "access was refused" in in_a_closed_process(REFUSED, hub.url, protocol, home=tmp_path)
    assert 1 <= sum(not name.startswith("api/") for name, _, _ in hub.requests) <= 2
