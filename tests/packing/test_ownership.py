"""Nothing is deleted or replaced but what wdsvid wrote, and that only by something whole."""

import errno
import fcntl
import shutil
import tarfile

import av
import pytest
from PIL import Image

import wdsvid
from tests.helpers import files_in, invoke, packed
from tests.scenes import write_numbered
from wdsvid.packing import shard_work
from wdsvid.packing.output import Output

OPTIONS = {"shard_size": "10kB", "quiet": True, "workers": 1}


@pytest.fixture
def videos(tmp_path):
    for n in range(4):
        write_numbered(tmp_path / f"in/{n}.mp4", 2 + n)
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def tars(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.tar")}


def write_tar(path, member):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as tar:
        tar.add(member, member.name)


@pytest.mark.parametrize("tasks", [["0/2", "1/2"], ["0/2"]])
@pytest.mark.parametrize("overwrite", [False, True])
def test_append_keeps_the_shards_of_tasks_that_were_not_merged(videos, out, tasks, overwrite):
    for task in tasks:
        wdsvid.pack(videos, out, task=task, **OPTIONS)
    before, new = tars(out), write_numbered(out.parent / "more/new.mp4", 3)
    with pytest.raises(wdsvid.Error, match="wdsvid merge") as caught:
        wdsvid.pack(new, out, append=True, overwrite=overwrite, **OPTIONS)
    assert "--overwrite" not in str(caught.value)
    assert tars(out) == before
    assert len(packed(videos, out, **OPTIONS)) == 4


def test_append_keeps_shards_that_lost_their_manifest(videos, out):
    wdsvid.pack(videos, out, **OPTIONS)
    (out / "wdsvid.json").unlink()
    before = files_in(out)
    with pytest.raises(wdsvid.Error, match="wdsvid index"):
        wdsvid.pack(videos / "3.mp4", out, append=True, overwrite=True, **OPTIONS)
    assert files_in(out) == before
    packed(videos / "3.mp4", out, overwrite=True)
    assert list(tars(out)) == ["shard-000000.tar"]


def test_another_programs_tars_are_kept(videos, out):
    for name in ("shard-0000.tar", "shard-000001.tar", "shard-000009.tar"):
        write_tar(out / name, videos / "0.mp4")
    before = files_in(out)
    with pytest.raises(wdsvid.Error, match=r"shard-000001\.tar .*no record of writing it"):
        wdsvid.pack(videos, out, overwrite=True, **OPTIONS)
    assert files_in(out) == before
    for source in ("0.mp4", "1.mp4"):
        assert len(packed(videos / source, out, overwrite=True)) == 1
        assert before.items() < files_in(out).items()


def test_a_shard_that_the_manifest_does_not_list_is_kept(videos, out):
    wdsvid.pack(videos, out, **OPTIONS)
    for suffix in ("tar", "wdsidx"):
        shutil.copy(out / f"shard-000003.{suffix}", out / f"shard-000077.{suffix}")
    packed(videos / "0.mp4", out, overwrite=True)
    assert sorted(tars(out)) == ["shard-000000.tar", "shard-000077.tar"]


def test_an_overwrite_that_fails_leaves_everything(videos, out):
    (videos / "broken.mp4").write_text("junk")
    wdsvid.pack(videos, out, **OPTIONS)
    before = files_in(out)
    (out.parent / "list.csv").write_text("path\nin/3.mp4\nni/1.mp4\nni/2.mp4")
    for source, strict in ((out.parent / "list.csv", True), (videos / "broken.mp4", False)):
        with pytest.raises(wdsvid.Error, match="left as it is"):
            wdsvid.pack(source, out, overwrite=True, strict=strict, **OPTIONS)
        assert files_in(out) == before


def test_a_strict_merge_leaves_the_dataset_and_the_tasks_work(videos, out):
    wdsvid.pack(videos / "0.mp4", out, **OPTIONS)
    (videos / "broken.mp4").write_text("junk")
    for task in ("0/2", "1/2"):
        wdsvid.pack(videos, out, overwrite=True, task=task, **OPTIONS)
    assert "left as it is" in invoke("merge", out, "--strict").stderr
    assert len(list(wdsvid.Dataset(out))) == 1
    assert invoke("merge", out).exit_code == 0
    wdsvid.pack(videos, out.parent / "fresh", **OPTIONS)
    assert files_in(out) == files_in(out.parent / "fresh")


def test_a_task_that_is_run_again_after_the_merge(videos, out):
    for task in ("0/2", "1/2"):
        wdsvid.pack(videos, out, overwrite=True, task=task, **OPTIONS)
    assert invoke("merge", out).exit_code == 0
    before = tars(out)
    wdsvid.pack(videos, out, overwrite=True, task="0/2", **OPTIONS)
    assert invoke("merge", out).exit_code == 1
    assert len(list(wdsvid.Dataset(out))) == 4
    new = write_numbered(out.parent / "more/new.mp4", 3)
    assert len(packed(new, out, append=True, overwrite=True)) == 5
    assert before.items() < tars(out).items()


def test_tars_do_not_hide_the_videos_below_them(tmp_path):
    data = tmp_path / "data"
    write_tar(data / "download.tar", write_numbered(data / "cat/a.mp4", 2))
    write_numbered(data / "dog/b.mp4", 3)
    assert "download.tar. Give tars by name" in "".join(wdsvid.pack(data, data, quiet=True).notes)
    write_numbered(data / "dog/c.mp4", 4)
    assert packed(data, data, append=True).table()["source"] == [
        "cat/a.mp4",
        "dog/b.mp4",
        "dog/c.mp4",
    ]


def test_a_copy_of_a_shard_is_refused_by_index_and_found_by_verify(videos, out):
    wdsvid.pack(videos, out, **OPTIONS)
    for suffix in ("tar", "wdsidx"):
        shutil.copy(out / f"shard-000002.{suffix}", out / f"backup.{suffix}")
    before = files_in(out)
    assert "backup.tar: it repeats 1 key" in invoke("index", out).stderr
    assert files_in(out) == before
    result = invoke("verify", f"{out}/{{backup,shard-000002}}.tar")
    assert (result.exit_code, "repeats 1 key" in result.stdout) == (1, True)


def test_without_locks_a_pack_says_so_and_stops_if_it_is_taken_over(videos, out, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    def interrupted(name, file, entries, foreign, write=shard_work.write_shard):
        written = write(name, file, entries, foreign)
        monkeypatch.setattr(shard_work, "write_shard", write)
        monkeypatch.setattr("wdsvid.packing.locks._held", {})  # As in another process.
        wdsvid.pack(videos / "3.mp4", out, overwrite=True, **OPTIONS)
        monkeypatch.undo()
        return written

    monkeypatch.setattr(fcntl, "lockf", no_locks)
    monkeypatch.setattr(shard_work, "write_shard", interrupted)
    with (
        pytest.warns(UserWarning, match="no locks"),
        pytest.raises(wdsvid.Error, match="taken it over"),
    ):
        wdsvid.pack(videos, out, **OPTIONS)
    assert [one["source"] for one in wdsvid.Dataset(out)] == ["3.mp4"]


@pytest.mark.parametrize("suffix", ["png", "mp4", "html"])
def test_a_preview_replaces_only_an_unchanged_preview(videos, out, suffix):
    packed(videos / "0.mp4", out)
    target = out.parent / f"look.{suffix}"
    assert [invoke("preview", out, "-o", target).exit_code for _ in range(2)] == [0, 0]
    if suffix == "png":
        Image.open(target).load()
    elif suffix == "mp4":
        with av.open(str(target)) as film:
            assert len(list(film.decode(video=0))) == 2
    for content in (b" " + target.read_bytes(), (videos / "0.mp4").read_bytes()):
        target.write_bytes(content)
        assert "--overwrite" in invoke("preview", out, "-o", target).stderr
        assert target.read_bytes() == content
    assert invoke("preview", out, "-o", target, "--overwrite").exit_code == 0
    assert target.read_bytes() != content


def test_a_preview_that_fails_leaves_the_earlier_one_and_nothing_else(videos, out, tmp_path):
    dataset = packed(videos, out)
    (folder := tmp_path / "films").mkdir()
    wdsvid.show(dataset).save(folder / "earlier.mp4")
    before, data = files_in(folder), bytearray((out / "shard-000000.tar").read_bytes())
    data[data.rindex(b"mdat") + 20] ^= 255
    (out / "shard-000000.tar").write_bytes(data)
    for name in ("earlier.mp4", "new.mp4"):
        with pytest.raises(wdsvid.Error, match="checksum"):
            wdsvid.show(dataset).save(folder / name)
    assert files_in(folder) == before


@pytest.mark.parametrize("earlier", ["tasks", "appending tasks", "swap"])
def test_an_overwrite_that_fails_keeps_a_pack_that_lacked_no_shard(
    tmp_path, out, monkeypatch, earlier
):
    for name in ("old/a", "old/b", "new/c", "new/d"):
        write_numbered(tmp_path / f"{name}.mp4", 3)
    (tmp_path / "junk.mp4").write_text("junk")
    how = {"shard_size": 1, "workers": 1}
    if earlier != "tasks":
        wdsvid.pack(tmp_path / "old", out, **how)
    if earlier == "swap":
        moves, move = iter(range(2)), Output.move
        with monkeypatch.context() as patch, pytest.raises(StopIteration):
            patch.setattr(Output, "move", lambda *given: (next(moves), move(*given)))
            wdsvid.pack(tmp_path / "new", out, overwrite=True, **how)
    else:
        for task in ("0/2", "1/2"):
            wdsvid.pack(tmp_path / "new", out, task=task, append=earlier != "tasks", **how)
    with pytest.raises(wdsvid.Error, match="left as it is"):
        wdsvid.pack(tmp_path / "junk.mp4", out, overwrite=True, **how)
    expected = "abcd" if earlier == "appending tasks" else "cd"
    assert "".join(one["source"][0] for one in wdsvid.Dataset(out)) == expected
    invoke("verify", out)


def test_an_overwrite_that_fails_leaves_no_orphans_to_block_an_append(tmp_path, out):
    for name in ("old/a", "new/c", "new/d"):
        write_numbered(tmp_path / f"{name}.mp4", 3)
    (tmp_path / "junk.mp4").write_text("junk")
    wdsvid.pack(tmp_path / "old", out)
    wdsvid.pack(tmp_path / "new", out, append=True, task="0/2", shard_size=1)
    with pytest.raises(wdsvid.Error, match="left as it is"):
        wdsvid.pack(tmp_path / "junk.mp4", out, overwrite=True)
    assert len(packed(tmp_path / "new", out, append=True)) == 3
