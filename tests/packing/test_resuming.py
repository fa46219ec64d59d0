"""Packs that are stopped, repeated, appended to, or run side by side."""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

import wdsvid
from tests.helpers import files_in, packed
from tests.processes import in_child, killed_at
from tests.scenes import write_numbered
from wdsvid.packing import assemble

OPTIONS = {"shard_size": "30kB", "quiet": True}


@pytest.fixture
def videos(tmp_path):
    for n in range(7):
        write_numbered(tmp_path / f"in/{n}.{'mkv' if n == 2 else 'mp4'}", 5 + n)
        (tmp_path / f"in/{n}.txt").write_text(f"clip {n}")
    (tmp_path / "in/3b.mp4").write_text("<html>")
    return tmp_path / "in"


@pytest.fixture
def whole(videos, tmp_path):
    summary = wdsvid.pack(videos, tmp_path / "whole", **OPTIONS)
    assert (summary.found, summary.packed, len(summary.refused), summary.shards) == (8, 7, 1, 3)
    return files_in(tmp_path / "whole")


def pack_killed_at(step, *arguments, **options):
    return killed_at(step, wdsvid.pack, *arguments, **OPTIONS | options)


def stopped_after_a_shard(videos, out):
    for step in range(10, 100, 2):
        shutil.rmtree(out, ignore_errors=True)
        assert pack_killed_at(step, videos, out)
        if (out / ".packing/shard-000000.json").exists():
            return (out / "shard-000000.tar").stat().st_ino


@pytest.mark.slow
def test_killed_at_any_step_it_continues_to_the_same_bytes(videos, whole, tmp_path):
    step = 0
    while pack_killed_at(step, videos, out := tmp_path / f"out{step}"):
        done = {path: path.stat().st_ino for path in out.glob("*.tar")}
        assert all(path.read_bytes() == whole[path.name] for path in done)
        vouched = [path for path in done if (out / ".packing" / f"{path.stem}.json").exists()]
        if (out / "wdsvid.json").exists():
            with pytest.raises(wdsvid.Error, match="a finished dataset already exists"):
                wdsvid.pack(videos, out, **OPTIONS)
        else:
            with pytest.raises(wdsvid.Error, match="not a finished dataset"):
                wdsvid.Dataset(out)
            assert wdsvid.pack(videos, out, **OPTIONS).packed == 7
        assert files_in(out) == whole
        assert all(path.stat().st_ino == done[path] for path in vouched)
        step += 1
    assert step > 30


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_killed_while_changing_a_dataset(videos, tmp_path, mode):
    wdsvid.pack(videos, tmp_path / "before", **OPTIONS)
    write_numbered(videos / "0a.mp4", 3)
    after = shutil.copytree(tmp_path / "before", tmp_path / "after")
    wdsvid.pack(videos, after, **OPTIONS, **{mode: True})
    for step in range(0, 200, 3):
        out = shutil.copytree(tmp_path / "before", tmp_path / f"out{step}")
        if not pack_killed_at(step, videos, out, **{mode: True}):
            break
        if mode == "append" or (out / "wdsvid.json").exists():
            assert len([sample["video"][0] for sample in wdsvid.Dataset(out)]) in (7, 8)
        wdsvid.pack(videos, out, **OPTIONS, **{mode: True})
        assert files_in(out) | {"wdsvid-report.json": 0} == files_in(after) | {
            "wdsvid-report.json": 0
        }
    assert 10 < step < 198


def test_a_full_disk_stops_it_and_refuses_nothing(videos, whole, tmp_path):
    for limit in (3000, 20000):  # Too small for a rewritten video, and then for a shard.

        def work(limit=limit):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            sys.stderr = None
            with pytest.raises(wdsvid.Error, match=r"File too large.*same command again"):
                wdsvid.pack(videos, tmp_path / "out", **OPTIONS)

        assert in_child(work) == 0
    wdsvid.pack(videos, tmp_path / "out", **OPTIONS)
    assert files_in(tmp_path / "out") == whole


STALLING = """
import pathlib, signal, sys, time
from wdsvid.cli import main
from wdsvid.packing import assemble
from wdsvid.watchdog import note_progress

def stalled(data, name, *rest, ingest=assemble.ingest):
    while name.endswith("6.mp4"):
        pathlib.Path(sys.argv[4] + ".stalled").touch()
        note_progress()
        time.sleep(0.02)
    return ingest(data, name, *rest)

assemble.ingest = stalled
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts deaf to it.
main()
"""


@contextlib.contextmanager
def stalled_pack(videos, out):
    command = [sys.executable, "-c", STALLING, "pack", videos, "-o", out, "--shard-size", "30kB"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            while not (
                out.with_suffix(".stalled").exists() and (out / "shard-000000.tar").exists()
            ):
                assert process.poll() is None
                time.sleep(0.02)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_its_workers_end_with_it(videos, whole, tmp_path, how):
    with stalled_pack(videos, tmp_path / "out") as process:
        workers = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT) if how == "ctrl-c" else process.kill()
        assert "Traceback" not in process.communicate(timeout=60)[1]  # It waits for all of them.
        assert workers and process.returncode != 0
    wdsvid.pack(videos, tmp_path / "out", **OPTIONS)
    assert files_in(tmp_path / "out") == whole


def test_a_second_pack_into_the_same_folder_is_turned_away(videos, tmp_path):
    with stalled_pack(videos, tmp_path / "out"):
        for options in ({}, {"overwrite": True, "shuffle": True}, {"task": "1/2"}):
            with pytest.raises(wdsvid.Error, match="another pack, index or layer is writing"):
                wdsvid.pack(videos, tmp_path / "out", **OPTIONS | options)
        assert (tmp_path / "out/.packing/plan.json").exists()


@pytest.mark.parametrize(
    ("change", "options", "message", "is_kept"),
    [
        (
            lambda folder: None,
            {"shard_size": "31kB"},
            "shard size was 30000 and is now 31000",
            False,
        ),
        (
            lambda folder: write_numbered(folder / "9.mp4", 2),
            {},
            "inputs have changed, from 8",
            True,
        ),
        (
            lambda folder: (folder / "0.txt").write_text("clip X"),
            {},
            "shard-000000.tar.*has changed",
            False,
        ),
    ],
)
def test_changes_on_resume_are_noticed(videos, tmp_path, change, options, message, is_kept):
    stopped_after_a_shard(videos, out := tmp_path / "out")
    os.link(out / "shard-000000.tar", tmp_path / "first")
    change(videos)
    with pytest.raises(wdsvid.Error, match=f"{message}.*--overwrite"):
        wdsvid.pack(videos, out, **OPTIONS | options)
    wdsvid.pack(videos, out, overwrite=True, **OPTIONS | options)
    wdsvid.pack(videos, tmp_path / "fresh", **OPTIONS | options)
    assert files_in(out) == files_in(tmp_path / "fresh")
    assert (out / "shard-000000.tar").samefile(tmp_path / "first") == is_kept


def test_only_overwrite_replaces_a_dataset_and_only_its_own_files(videos, whole, tmp_path):
    out = tmp_path / "whole"
    (out / "README.md").write_text("Mine")
    (out / "notes.tar").write_text("Mine")
    before = files_in(out)
    for source, options in (
        (videos / "0.mp4", {}),
        (tmp_path / "typo", {"overwrite": True}),
        (out / "shard-000000.tar", {"overwrite": True}),
    ):
        with pytest.raises(wdsvid.Error, match=r"already exists|no such file|is an input"):
            wdsvid.pack(source, out, **options)
        assert files_in(out) == before
    assert len(packed(videos / "0.mp4", out, overwrite=True)) == 1
    assert [path.name for path in sorted(out.glob("*.tar"))] == ["notes.tar", "shard-000000.tar"]
    assert (out / "README.md").read_text() == "Mine"
    (out / "wdsvid.json").unlink()
    with pytest.raises(wdsvid.Error, match="wdsvid index"):
        wdsvid.pack(videos, out)


def test_append_adds_only_what_is_new(videos, whole, tmp_path):
    out = tmp_path / "whole"
    write_numbered(videos / "3b.mp4", 2)
    write_numbered(videos / "0.mp4", 30)
    summary = wdsvid.pack(videos, out, append=True, **OPTIONS)
    assert (summary.found, summary.packed, summary.already_packed) == (8, 1, 6)
    assert "already has another file of this name" in summary.refused[0].cause
    assert all(files_in(out)[name] == data for name, data in whole.items() if "shard" in name)
    assert [len(sample["video"]) for sample in wdsvid.Dataset(out)] == [5, 6, 7, 8, 9, 10, 11, 2]


def test_a_dry_run_finds_the_same_and_writes_nothing(videos, tmp_path, capsys):
    (videos / "1.json").write_text(
        json.dumps({"tracks": [{"id": 1, "part": "face", "control_frame": 99}]})
    )
    summary = wdsvid.pack(videos, tmp_path / "out", dry_run=True)
    printed = capsys.readouterr()
    assert not (tmp_path / "out").exists()
    assert "Found 8 inputs" in printed.out and "Would pack 6 videos, and refuse 2" in printed.out
    assert "control frame 99" in printed.err
    assert summary.refused == wdsvid.pack(videos, tmp_path / "out").refused


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("crash", "crashed.*Segmentation fault"),
        ("hang", "no progress for 1 seconds"),
        ("once", None),
    ],
)
def test_a_crash_or_hang_costs_one_input(videos, tmp_path, monkeypatch, fault, cause):
    def faulty(data, name, *rest, ingest=assemble.ingest):
        if name.endswith("2.mkv") and not (tmp_path / "happened").exists():
            if fault == "once":
                (tmp_path / "happened").touch()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            sum(range(10**12)) if fault == "hang" else os.kill(os.getpid(), signal.SIGSEGV)
        return ingest(data, name, *rest)

    monkeypatch.setattr(assemble, "ingest", faulty)
    summary = wdsvid.pack(videos, tmp_path / "out", workers=1, timeout=1)
    assert (summary.found, summary.packed + len(summary.refused)) == (8, 8)
    assert [one.source for one in summary.refused] == ["2.mkv"] * bool(cause) + ["3b.mp4"]
    assert not cause or re.search(rf"2\.mkv: .*{cause}", summary.refused[0].cause)


def test_shuffle_spreads_sorted_inputs_the_same_way_each_time(numbered, tmp_path):
    source = numbered.parent / "videos"
    labels = [
        one["label"] for one in packed(source, tmp_path / "a", shuffle=True, shard_size="50kB")
    ]
    assert sorted(labels) == list(range(23)) and max(labels[:6]) > 11 > min(labels[-6:])
    packed(source, tmp_path / "b", shuffle=True, shard_size="50kB", workers=1)
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")


def test_overwrite_keeps_the_dataset_if_there_is_nothing_to_put_in_its_place(
    videos, whole, tmp_path
):
    out = tmp_path / "whole"
    (tmp_path / "list.csv").write_text("path\n0.mp4\n1.mp4")  # Without its --root.
    (tmp_path / "link").symlink_to(out)
    for source in (tmp_path / "list.csv", videos / "3b.mp4", tmp_path / "link"):
        with pytest.raises(wdsvid.Error, match=r"left as it is|nothing was packed|is an input"):
            wdsvid.pack(source, out, overwrite=True)
        assert files_in(out) | {"wdsvid-report.json": 0} == whole | {"wdsvid-report.json": 0}


def test_append_knows_files_by_content_and_keeps_earlier_refusals(videos, whole, tmp_path):
    out = tmp_path / "whole"
    data = bytearray((videos / "0.mp4").read_bytes())
    data[-1] ^= 1
    (tmp_path / "other").mkdir()
    (tmp_path / "other/0.mp4").write_bytes(data)
    with pytest.raises(wdsvid.Error, match="nothing was packed"):
        wdsvid.pack(tmp_path / "other", out, append=True)
    report = json.loads((out / "wdsvid-report.json").read_text())
    assert [report[key][0]["source"] for key in ("refused", "refused_before")] == [
        "0.mp4",
        "3b.mp4",
    ]
    summary = wdsvid.pack([videos, tmp_path / "other"], out, append=True, timeout=10**11)
    assert (summary.packed, summary.already_packed, wdsvid.Dataset(out)[-1]["source"]) == (
        1,
        7,
        "other/0.mp4",
    )
