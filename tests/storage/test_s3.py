import json
import os
import shutil
import subprocess
import time

import fsspec
import pytest
import s3fs

import wdsvid
from tests.foreign import tars as foreign
from tests.helpers import (
    contents,
    files_in,
    free_port,
    invoke,
    packed,
    read_before_in_and_after_a_fork,
)
from tests.packing.test_at_scale import run_with_ray
from tests.packing.with_fields import FIELD_FLAGS, assert_has_its_fields, tree, write_with_fields
from tests.scenes import Person, Scene, write_consisid, write_numbered
from wdsvid import stages

KEY, SECRET = "dummy-key", "dummy-secret"
PIPELINE = [stages.PickTrack(), stages.SampleClip(3, stride=2), stages.Decode()]


@pytest.fixture(scope="module")
def options(people, tmp_path_factory):
    """Start MinIO on loopback, upload a dataset, and give the options that reach it."""
    program = os.environ.get("WDSVID_TEST_MINIO") or shutil.which("minio")
    if not program:
        pytest.skip(
            "no S3 server: install minio-server, and put it on PATH or in WDSVID_TEST_MINIO"
        )
    folder, port = tmp_path_factory.mktemp("minio"), free_port()
    environment = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    options = {
        "key": KEY,
        "secret": SECRET,
        "endpoint_url": f"http://127.0.0.1:{port}",
        "client_kwargs": {"region_name": "us-east-1"},
    }
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(command, env=environment) as server,
    ):
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            filesystem = s3fs.S3FileSystem(**options)
            for attempts_left in reversed(range(20)):
                try:
                    filesystem.mkdir("bucket")
                    break
                except Exception:
                    if not attempts_left or server.poll() is not None:
                        raise
                    time.sleep(0.5)
            for path in (people / "shards").iterdir():
                filesystem.pipe(f"bucket/people/{path.name}", path.read_bytes())
            yield options
        finally:
            server.kill()


@pytest.mark.parametrize("num_workers", [0, 2])
def test_s3_gives_what_the_disk_gives(people, options, num_workers):
    dataset = wdsvid.Dataset("s3://bucket/people", storage_options=options)
    assert dataset["set/videos/one.mp4"]["caption"] == "People walk."  # Before the workers fork.
    remote = list(wdsvid.Loader(dataset, PIPELINE, num_workers=num_workers))
    local = list(wdsvid.Loader(people / "shards", PIPELINE))
    assert contents(remote) == contents(local)
    assert all(a["masks"].equal(b["masks"]) for a, b in zip(remote, local, strict=True))


def test_a_child_leaves_its_parents_connections_alone(options):
    dataset = wdsvid.Dataset("s3://bucket/people", storage_options=options, timeout=5, retries=0)
    read_before_in_and_after_a_fork(dataset)


def test_single_shards_and_the_cache(people, options, tmp_path):
    dataset = wdsvid.Dataset(
        "s3://bucket/people/shard-000000.tar", storage_options=options, cache_dir=tmp_path
    )
    assert contents(wdsvid.Loader(dataset, PIPELINE)) == contents(
        wdsvid.Loader(people / "shards", PIPELINE)
    )
    assert list(tmp_path.rglob("*.wdspage"))


def test_mistakes_are_explained(options):
    with pytest.raises(wdsvid.Error, match=r"s3://bucket/other: there is no wdsvid\.json"):
        wdsvid.Dataset("s3://bucket/other", storage_options=options)
    with pytest.raises(wdsvid.Error, match=r"access was refused.*credentials"):
        wdsvid.Dataset("s3://bucket/people", storage_options={**options, "secret": "mistyped"})


@pytest.mark.slow
def test_packing_from_and_to_s3(people, numbered, options, tmp_path, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    filesystem = s3fs.S3FileSystem(**options)

    def remote_files(folder):
        found = filesystem.cat(filesystem.find(folder))
        return {name.removeprefix(f"{folder}/"): data for name, data in found.items()}

    filesystem.put(str(numbered.parent / "videos"), "bucket/videos", recursive=True)
    arguments = "pack", "s3://bucket/videos", "-o", "s3://bucket/out", "--shard-size", "50kB"
    assert invoke(*arguments, "--task", "0/2").exit_code == 0
    assert "tasks again: 1." in invoke("merge", "s3://bucket/out").stderr
    assert invoke(*arguments).exit_code == 0
    filesystem.invalidate_cache()
    written, report = remote_files("bucket/out"), "wdsvid-report.json"
    local = str(numbered.parent / "videos").encode()
    written[report] = written[report].replace(b"s3://bucket/videos", local)
    assert written == files_in(numbered)
    assert "already exists" in invoke(*arguments).stderr
    filesystem.rm(["bucket/out/wdsvid.json", "bucket/out/shard-000001.wdsidx"])
    assert invoke("index", "s3://bucket/out").exit_code == 0
    assert invoke("verify", "s3://bucket/out", "--deep").exit_code == 0

    filesystem.pipe("bucket/videos/list.csv", b"path,caption\n03.mp4,Three\ngone.mp4,Lost")
    summary = wdsvid.pack("s3://bucket/videos/list.csv", tmp_path / "listed")
    assert (summary.packed, "gone.mp4: the file is missing" in summary.refused[0].cause) == (
        1,
        True,
    )
    assert (
        len(packed("s3://bucket/people", tmp_path / "repacked")["set/videos/two.mp4"]["tracks"])
        == 2
    )

    write_consisid(tmp_path / "set", {"one": Scene(6, [Person(1, control=2)])})
    (tmp_path / "set/list.txt").write_text("old/set/videos,old/set/captions/captions.json,old/set")
    filesystem.put(str(tmp_path / "set"), "bucket/set", recursive=True)
    packed("s3://bucket/set", tmp_path / "a"), packed(tmp_path / "set", tmp_path / "b")
    for name in "ab":
        (tmp_path / name / report).unlink()  # It names the source.
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")


@pytest.mark.slow
def test_indexing_foreign_tars_in_a_bucket(options, tmp_path, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    filesystem, url = s3fs.S3FileSystem(**options), "s3://bucket/foreign"
    tars = foreign.write_tars(tmp_path / "tars")
    filesystem.put(str(tars), "bucket/foreign", recursive=True)
    foreign.index(url, "--task", "0/2")
    foreign.index(url)
    foreign.index(url, "-o", tmp_path / "local")
    assert "7 samples had been indexed before" in foreign.index(url).stdout
    assert invoke("verify", url, "--deep", "--workers", 1).exit_code == 0
    for location in (url, tmp_path / "local"):
        foreign.assert_is_whole(wdsvid.Dataset(location, cache_dir=tmp_path / "cache"))
    foreign.replace_in(tars / "shard-000000.tar", b"clip 1", b"clip 9")
    filesystem.put(str(tars / "shard-000000.tar"), "bucket/foreign/shard-000000.tar")
    with pytest.raises(wdsvid.Error, match="has changed since it was indexed"):
        wdsvid.Dataset(url)[1]
    assert "Indexed 3 videos of 1 tar" in foreign.index(url).stdout
    assert wdsvid.Dataset(url, cache_dir=tmp_path / "cache")[1]["caption"] == "clip 9"


@pytest.mark.slow
def test_fields_and_stills_from_and_to_s3(options, tmp_path, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    filesystem, out = s3fs.S3FileSystem(**options), "s3://bucket/with-fields"

    def run(*arguments):
        result = invoke(*arguments, "--workers", 1)
        assert result.exit_code == 0, result.output
        filesystem.invalidate_cache()
        return result.stdout

    write_with_fields(tmp_path / "in")
    filesystem.put(str(tmp_path / "in"), "bucket/inputs", recursive=True)
    assert "Not used" not in run("pack", "s3://bucket/inputs", "-o", out, *FIELD_FLAGS, "--strict")
    assert "4 samples had been" in run("pack", tmp_path / "in", "-o", out, *FIELD_FLAGS, "--append")
    filesystem.rm("bucket/with-fields/fields/shard-000000.wdsidx")
    run("index", out)
    run("verify", out, "--deep")
    run("pack", tmp_path / "in", "-o", tmp_path / "local", *FIELD_FLAGS)
    filesystem.get("bucket/with-fields", str(tmp_path / "fetched"), recursive=True)
    assert tree(tmp_path / "fetched") == tree(tmp_path / "local")
    assert_has_its_fields(wdsvid.Dataset(out, cache_dir=tmp_path / "cache"))
    run("pack", out, "-o", tmp_path / "repacked")
    assert_has_its_fields(wdsvid.Dataset(tmp_path / "repacked"))

    filesystem.put(str(tmp_path / "in/0.camera.npy"), "bucket/cameras/0.npy")
    flags = "--field", "camera=s3://bucket/cameras,per=frame"
    run("pack", "s3://bucket/inputs/0.mp4", "-o", out, *flags, "--no-companions", "--overwrite")
    assert wdsvid.Dataset(out)[0]["fields"].kinds == {"camera": "array"}
    run("pack", tmp_path / "in/0.mp4", "-o", out, "--no-companions", "--overwrite")
    assert filesystem.find("bucket/with-fields/fields") == []


def test_odd_names_are_no_patterns_chains_or_versions(options, tmp_path, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    filesystem, names = s3fs.S3FileSystem(**options), ["a::b.mp4", "c?versionId=1.mp4", "d[1].mp4"]
    for frames, name in enumerate(names, 2):
        data = write_numbered(tmp_path / "v.mp4", frames).read_bytes()
        filesystem.call_s3("put_object", Bucket="bucket", Key=f"odd/{name}", Body=data)
    packed("s3://bucket/odd/d[1].mp4", "s3://bucket/set2")
    for _ in range(2):
        dataset = packed("s3://bucket/odd", "s3://bucket/set[2]", overwrite=True)
    assert len(packed("s3://bucket/odd/a::b.mp4", "s3://bucket/x::y")) == 1
    assert [(one["source"], len(one["video"])) for one in dataset] == [
        *zip(names, (2, 3, 4), strict=True)
    ]
    assert len(list(wdsvid.Dataset("s3://bucket/set2"))) == 1
    filesystem.invalidate_cache()
    assert not filesystem.exists("bucket/set[2]/.packing")


LATE_SETTINGS = """
import json, os, sys
import ray
from wdsvid.cli import main

ray.init(
    address="local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=10**8,
    _node_ip_address="127.0.0.1",
)
os.environ.update(json.loads(sys.argv.pop()))  # As on a cluster that was started without them.
main()
"""


@pytest.mark.slow
def test_settings_in_the_environment_reach_rays_tasks(options, tmp_path):
    settings = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "FSSPEC_S3_ENDPOINT_URL": options["endpoint_url"],
    }
    arguments = "pack", "s3://bucket/people", "-o", "s3://bucket/ray", "--ray", json.dumps(settings)
    run_with_ray(LATE_SETTINGS, arguments, tmp_path)
    assert len(wdsvid.Dataset("s3://bucket/ray", storage_options=options)) == 4
