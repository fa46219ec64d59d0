import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import wdsvid
from tests.helpers import invoke
from tests.scenes import write_numbered
from wdsvid.cli import main


@pytest.fixture
def videos(tmp_path):
    write_numbered(tmp_path / "in/good.mp4", 3)
    write_numbered(tmp_path / "in/captioned.mp4", 3)
    (tmp_path / "in/captioned.txt").write_text("A caption.")
    return tmp_path / "in"


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--strict"], 1)])
def test_a_bad_input_is_listed_and_the_rest_is_packed(videos, tmp_path, flags, status):
    (videos / "[red]bad\x1b.mp4").write_text("<html>")
    result = invoke("pack", videos, "-o", tmp_path / "out", "--workers", 2, *flags)
    assert result.exit_code == status
    assert "[red]bad\\x1b.mp4: it is not a video" in result.stderr
    assert re.search(
        "Packed 2 videos.*1 video had no annotations.*Refused 1 input", result.stdout, re.S
    )
    (refused,) = json.loads((tmp_path / "out/wdsvid-report.json").read_text())["refused"]
    assert refused["source"] == "[red]bad\x1b.mp4"
    assert len(wdsvid.Dataset(tmp_path / "out")) == 2


def test_strict_succeeds_when_nothing_is_refused(videos, tmp_path):
    assert invoke("pack", videos, "-o", tmp_path / "out", "--strict").exit_code == 0


def test_nothing_packed_fails_and_can_be_run_again(videos, tmp_path):
    (tmp_path / "bad.mp4").touch()
    result = invoke("pack", tmp_path / "bad.mp4", "-o", tmp_path / "out")
    assert (result.exit_code, "nothing was packed" in result.stderr) == (1, True)
    assert invoke("pack", videos, "-o", tmp_path / "out").exit_code == 0


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("nowhere", [], "no such file"),
        ("in/captioned.txt", [], "not a video, a folder"),
        ("empty", [], "no videos were found"),
        ("in", ["--layout", "consisid"], "no list of lines"),
        ("in", ["--layout", "kinetics"], "choose one of"),
        ("in", ["--shard-size", "huge"], "such as 1GB"),
    ],
)
def test_a_mistake_gets_one_line(videos, tmp_path, source, flags, message):
    (tmp_path / "empty").mkdir()
    result = invoke("pack", tmp_path / source, "-o", tmp_path / "out", *flags)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, message in line) == (1, True)


def test_layout_overrides_recognition(people, tmp_path):
    invoke("pack", people / "set", "-o", tmp_path, "--layout", "folder")
    assert [len(sample["tracks"]) for sample in wdsvid.Dataset(tmp_path)] == [0] * 4


def test_packing_and_help_do_not_import_torch(videos, tmp_path):
    for arguments in (["--help"], ["pack", videos, "-o", tmp_path / "out"]):
        command = [sys.executable, "-X", "importtime", "-m", "wdsvid", *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert "click" in imports
        assert "torch" not in imports


def test_every_command_has_an_example():
    for name in main.commands:
        assert f"Example: wdsvid {name}" in invoke(name, "--help").stdout


def test_the_help_of_pack_is_grouped_by_subject():
    sections = re.findall(r"^(\w[^:\n]*):\n((?:  .*\n)+)", invoke("pack", "--help").stdout, re.M)
    groups = {title: re.findall(r"^  (?:-\w, )?(--[\w-]+)", its, re.M) for title, its in sections}
    assert {"--out", "--append"} <= {*groups["Output"]}
    assert {"--strict", "--fault-tol"} <= {*groups["Bad inputs"]}
    assert {"--transcode", "--short-side", "--gop"} <= {*groups["Re-encoding for training"]}
    assert groups.pop("Help") == ["--help"] and max(map(len, groups.values())) <= 8
    flags = [one.opts[-1] for one in main.commands["pack"].params if one.name != "sources"]
    assert sorted(flag for its in groups.values() for flag in its) == sorted(flags)


def test_demo(demo):
    folder, printed = demo
    assert re.search(r"video +\(2, 16, 3, 160, 160\).*\d+ clips per second", printed, re.S)
    with Image.open(printed.split("Preview: ")[1].strip()) as preview:
        assert len(np.unique(np.asarray(preview))) > 200
    sample = wdsvid.Dataset(folder / "shards", "people_with('face', 'head') == 2")[0]
    assert np.abs(sample["video"].audio()).max() > 0.1
