"""`info`, `preview`, `extract` and `bench`."""

import json

import numpy as np
import pytest
from PIL import Image

import wdsvid
from tests.helpers import invoke, numbers, packed, run
from tests.http_server import serving
from tests.scenes import jpeg, write_flow, write_images, write_numbered
from tests.shards.test_version_1 import FOLDER
from wdsvid import stages

HOSTILE = "<img src=x onerror=\"document.title='run'\"></span></script>&amp; $a$"


def test_info_reads_only_the_indexes_also_remotely(numbered):
    with serving(numbered) as server:
        facts = json.loads(invoke("info", server.url, "--json", "--clip-frames", 12).stdout)
    assert server.sent() == 0
    assert (facts["samples"], facts["frames"], facts["with_caption"]) == (
        23,
        sum(range(10, 33)),
        23,
    )
    assert facts["distributions"]["duration"] == {"0 to 1 s": 15, "1 to 2 s": 8}
    assert sum(facts["distributions"]["labels"].values()) == 23
    assert [text.split(". ")[0] for text in facts["warnings"]] == [
        "Too short for a clip of 12 frames: 2 samples"
    ]


def test_info_warns_of_long_gops_and_bare_samples(tmp_path):
    packed(
        write_numbered(tmp_path / "v.mp4", 120, options={"g": "250", "sc_threshold": "0"}),
        tmp_path / "out",
    )
    printed = invoke("info", tmp_path / "out").stdout
    assert (
        "over 100 frames apart: 1 sample" in printed and "No caption, label or people: 1" in printed
    )


def test_preview_as_a_sheet_and_as_a_film(people, tmp_path):
    flags = (
        "--preset",
        "identity",
        "--set",
        "is_train_face=true",
        "--set",
        "height=128",
        "--set",
        "width=192",
    )
    assert (
        "Drew 2 samples"
        in invoke("preview", people / "shards", "-o", tmp_path / "a.png", *flags).stdout
    )
    with Image.open(tmp_path / "a.png") as sheet:
        assert sheet.width > 6 * 192 and sheet.height > 2 * (128 + 120)
    invoke("preview", FOLDER, "-o", tmp_path / "a.mp4", "--key", "v.mp4")
    film = wdsvid.Video(tmp_path / "a.mp4")
    assert len(film) == 16 and film.audio().any()
    assert numbers(film[12:].frames()[:, 15:135, 60:260]) == [5, 6, 7, 8]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "a.gif"], ".png, .mp4, .html"),
        (["-o", "a.png", "--key", "nobody"], "no sample has"),
        (["-o", "a.png", "--preset", "identity", "--set", "hieght=3"], "no parameter 'hieght'"),
        (["-o", "no/such/a.html", "--count", 1], "cannot be written"),
    ],
)
def test_mistakes_get_one_line(numbered, flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (line,) = invoke("preview", numbered, *flags).stderr.splitlines()
    assert message in line


def test_the_gallery_plays_in_a_browser_and_text_stays_text(demo, browser_page, tmp_path):
    name = HOSTILE.replace("/", "")
    record = {
        "video": demo[0] / "videos/walk_0.mp4",
        "source": name,
        "caption": HOSTILE,
        "label": HOSTILE,
    }
    dataset = packed([record], tmp_path / "out")
    assert invoke("preview", tmp_path / "out", "-o", tmp_path / "gallery.html").exit_code == 0
    requests = []
    browser_page.on("request", lambda request: requests.append(request.url.partition(":")[0]))
    browser_page.goto((tmp_path / "gallery.html").as_uri())
    browser_page.evaluate(
        "() => { const v = document.querySelector('video'); v.muted = true; return v.play() }"
    )
    browser_page.wait_for_function("() => document.querySelector('video').currentTime > 0.3")
    played = browser_page.evaluate(
        "() => { const v = document.querySelector('video'); return [v.videoWidth, v.duration, "
        "v.getVideoPlaybackQuality().totalVideoFrames > 3, v.webkitAudioDecodedByteCount > 0] }"
    )
    assert played == [384, pytest.approx(3, abs=0.1), True, True]
    assert [one for one in requests if one != "data"] == ["file"]
    text = browser_page.inner_text("body")
    assert text.count(HOSTILE) == 2 and name in text

    browser_page.goto("about:blank")  # A notebook has no content security policy to fall back on.
    browser_page.set_content(dataset._repr_html_() + dataset[0]._repr_html_())
    assert (browser_page.title(), browser_page.locator("img").count()) == ("", 1)


def content(sample):
    video, people = sample["video"], [*sample["tracks"].values(), sample["tracks"].unassigned]
    parts = [
        (
            track.id,
            name,
            p.control_frame,
            p.object_id,
            p.valid_frames.tolist(),
            p.detections().tobytes(),
            p.masks().tobytes(),
        )
        for track in people
        for name, p in track.items()
    ]
    sound = video.audio().tobytes() if video.has_audio else None
    return (
        [sample["caption"], sample["label"], sorted(sample["meta"].items())],
        parts,
        video.frames().tobytes(),
        video.times.tolist(),
        sound,
    )


@pytest.mark.slow
def test_what_is_extracted_packs_again_unchanged(people, demo, hard, tmp_path):
    spans = [
        {
            "video": hard[0] / "aac_priming.mp4",
            "source": "../../up.mp4",
            "start_frame": n,
            "end_frame": 40,
            "meta": {"caption": "other", "n": n},
        }
        for n in (7, 20)
    ]
    packed(spans, tmp_path / "spans")
    for number, shards in enumerate((people / "shards", demo[0] / "shards", tmp_path / "spans")):
        folder = tmp_path / f"deep/er/files{number}"
        assert invoke("extract", shards, "-o", folder).exit_code == 0
        before, after = wdsvid.Dataset(shards), packed(folder, tmp_path / f"again{number}")
        assert sorted(map(repr, map(content, after))) == sorted(map(repr, map(content, before)))
        assert number == 2 or sorted(after.keys()) == sorted(before.keys())
    assert sorted(path.name for path in folder.glob("*.mp4")) == ["up_20-40.mp4", "up_7-40.mp4"]
    assert "not an empty folder" in invoke("extract", shards, "-o", folder).stderr


def test_flow_is_extracted_beside_its_video(tmp_path):
    invoke("extract", FOLDER, "-o", tmp_path / "files", "--where", "source == 'frames'")
    (again,) = packed(tmp_path / "files", tmp_path / "out", flow=tmp_path / "files")
    flows = [
        run({**one, "video": one["video"][:1]}, [stages.AddFlow(2), stages.Decode()])["flow"]
        for one in (again, wdsvid.Dataset(FOLDER)["frames"])
    ]
    np.testing.assert_array_equal(*flows)


@pytest.mark.parametrize("flow_frames", [0, 3, 9, 10])
def test_a_frame_folder_packs_again_unchanged(tmp_path, flow_frames):
    colours = np.random.default_rng(0).integers(0, 256, (10, 48, 80, 3), np.uint8)
    write_images(tmp_path / "frames/clip", map(jpeg, colours))
    write_flow(tmp_path / "frames/clip", flow_frames)
    (before,) = packed(tmp_path / "frames", tmp_path / "shards")
    invoke("extract", tmp_path / "shards", "-o", files := tmp_path / "files")
    flags = ["--flow", files] * bool(flow_frames)
    result = invoke("pack", files, "-o", tmp_path / "again", *flags)
    assert result.exit_code == 0 and "did not count" not in result.output
    again = wdsvid.Dataset(tmp_path / "again")
    assert content(again[0]) == content(before)
    assert again.table()["flow_frames"].tolist() == [flow_frames]
    if flow_frames:
        assert "--flow" in invoke("pack", files, "-o", tmp_path / "without").output


@pytest.mark.parametrize("command", ["extract", "preview"])
def test_a_condition_that_nothing_meets_is_an_error(numbered, tmp_path, command):
    result = invoke(command, numbered, "-o", tmp_path / "out.png", "--where", "frames > 999")
    assert result.exit_code == 1 and "no sample meets the condition" in result.stderr


def test_info_on_no_samples_is_one_line(numbered):
    (line,) = invoke("info", numbered, "--where", "frames > 999").stdout.splitlines()
    assert line.startswith("0 samples")


def test_a_warning_is_one_plain_line(numbered, tmp_path):
    with serving(numbered) as server:
        server.honours_range = False
        result = invoke("preview", server.url, "-o", tmp_path / "out.png", "--count", 1)
    assert "Warning. 127.0.0.1 ignores Range requests" in result.stderr


@pytest.mark.slow
def test_bench_times_each_stage_and_blames_slow_storage(numbered):
    flags = (
        "--preset",
        "recognition",
        "--set",
        "num_groups=2",
        "--workers",
        1,
        "--seconds",
        0.1,
        "--json",
    )
    with serving(numbered) as server:
        server.delay = 0.3
        timing = json.loads(invoke("bench", server.url, *flags).stdout)
    assert {"SampleGroups", "Decode", "Normalize"} < timing["milliseconds_per_sample"].keys()
    assert timing["samples"] >= 2 and timing["samples_per_second"] > 0
    assert any("prefetch" in line for line in timing["advice"])
