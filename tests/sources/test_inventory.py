"""Every file of a source is used or named, and every layout takes what lies beside a video."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import wdsvid
from tests.helpers import invoke
from tests.make_hard_videos import paint
from tests.scenes import numbered_jpegs, write_images, write_wav
from tests.sources.building import Pack, clip, tar_of, write
from wdsvid.sources import inventory

pytestmark = pytest.mark.usefixtures("here")

FACE = {"id": 1, "part": "face", "boxes": [{"frame": 0, "box": [1, 2, 9, 9]}]}


def test_what_nothing_claims_is_named_by_kind_in_the_summary_and_the_report():
    track = {"id": 1, "part": "face", "masks": {"0": "masks/0.png"}}
    write({"in/a.mp4": None, "in/a.txt": "A.", "in/a.json": json.dumps({"tracks": [track]})})
    write(dict.fromkeys(["in/a.srt", "in/x/b.SRT", "in/gt.txt", "in/.DS_Store"], ""))
    write({"in/Annotations/0.png": "", "in/masks/0.png": ""})
    Image.new("L", (80, 48), 255).save("in/masks/0.png")
    done = Pack("in")
    assert done.said.splitlines() == [
        "Read 1 source, in, as videos (--layout folder).",
        "Not used: 2 .srt files, such as in/a.srt.",
        "Not used: 1 .txt file, in/gt.txt.",
        "Not used: 1 .png file, in/Annotations/0.png.",
    ]
    assert json.loads(Path("out/wdsvid-report.json").read_text())["notes"] == done.summary.notes


def test_a_source_with_no_videos_says_what_it_has():
    write({"in/a.rmvb": "", "in/b.rmvb": ""})
    with pytest.raises(wdsvid.Error, match=r"no videos.*2 \.rmvb files"):
        Pack("in")


def test_each_folder_is_listed_once(monkeypatch):
    write({"in/a/a.mp4": None, "in/a/a.txt": "A.", "in/b/c/b.mp4": None})
    listed, listing = [], inventory.listing
    monkeypatch.setattr(inventory, "listing", lambda path: listed.append(path) or listing(path))
    assert len(Pack("in").samples) == 2
    assert sorted(one.name for one in listed) == ["a", "b", "c", "in"]


@pytest.mark.parametrize("layout", ["folder", "manifest", "list", "consisid", "webdataset"])
def test_companions_come_by_one_rule(layout):
    files = {"a.mp4": clip(), "a.TXT": b"An ant.", "a.wav": b""}
    files["a.mp4.json"] = json.dumps({"camera": "tripod", "tracks": [FACE]}).encode()
    write_wav(Path("tone.wav"), np.zeros((4000, 1)), 8000)
    files["a.wav"] = Path("tone.wav").read_bytes()
    write({f"in/videos/{name}": data for name, data in files.items()})
    source = {
        "folder": lambda: "in/videos",
        "manifest": lambda: write({"in/m.csv": "path\nvideos/a.mp4"}),
        "list": lambda: write({"in/l.txt": "videos/a 3"}),
        "consisid": lambda: write({"in/captions/c.json": '[{"path": "a.mp4"}]'}) and "in",
        "webdataset": lambda: write({"a.tar": tar_of(files)}),
    }[layout]()
    (sample,) = (done := Pack(source)).samples
    assert (sample["caption"], sample["meta"]) == ("An ant.", {"camera": "tripod"})
    assert sample["tracks"][1]["face"].detections()["box"].tolist() == [[1, 2, 9, 9]]
    assert sample["video"].has_audio
    assert "Not used" not in done.said


def test_a_row_comes_before_companions_which_can_be_left_out():
    write({"m.csv": "path,text\na.mp4,Row.", "a.mp4": None, "a.txt": "File."})
    assert [(one["caption"], one["meta"]) for one in Pack("m.csv").samples] == [
        ("Row.", {"txt": "File."})
    ]
    assert invoke("pack", "m.csv", "-o", "bare", "--no-companions").exit_code == 0
    assert wdsvid.Dataset("bare")[0]["meta"] == {}


@pytest.mark.parametrize(
    "files",
    [
        {"in/videos.txt": "v/b.mp4\r\nv\\a.mp4\r\n\r\n", "in/prompt.txt": "Bear.\nAnt."},
        {"in/videos.txt": "v/a.mp4\n\nv/b.mp4", "in/prompts.txt": "Ant.\nBear.\n"},
        {"in/v/captions.json": '{"a.mp4": "Ant.", "b.mp4": ["Bear.", "Cub."]}'},
    ],
)
def test_captions_that_are_kept_together(files):
    write({"in/v/a.mp4": None, "in/v/b.mp4": None} | files)
    done = Pack("in")
    assert done.each("caption") == ["Ant.", "Bear."]
    assert "Not used" not in done.said


def test_prompts_that_do_not_match_their_videos_are_refused():
    write({"in/a.mp4": None, "in/videos.txt": "a.mp4\nb.mp4", "in/prompt.txt": "Ant."})
    with pytest.raises(wdsvid.Error, match=r"has 2 lines and prompt\.txt has 1"):
        Pack("in")


def test_metadata_at_any_depth_but_a_stray_one_hides_nothing():
    for n in range(18):
        write({f"in/d/{n:02}/a.mp4": None, f"in/d/{n:02}/metadata.csv": f"file,text\na.mp4,n{n}"})
    assert Pack("in").each("caption") == [f"n{n}" for n in range(18)]
    write({"in/b.mp4": None})
    done = Pack("in")
    assert (len(done.samples), "Not used: 18 .csv files" in done.said) == (19, True)


@pytest.mark.parametrize("sound", ["in/a/audio.wav", "in/a.wav"])
@pytest.mark.parametrize("template", ["{:06d}_left.jpg", "x_9kQ_{:04d}.jpg", "a_y_{}.jpg"])
def test_frame_folders_with_their_sound(sound, template):
    write_images(Path("in/a"), numbered_jpegs(3), template)
    write_wav(Path(sound), np.zeros((4000, 1)), 8000)
    done = Pack("in")
    assert (done.frames, done.samples[0]["video"].has_audio) == ([[0, 1, 2]], True)
    assert "Not used" not in done.said


def test_an_animated_webp_is_a_video_and_a_still_one_is_named():
    first, *rest = (Image.fromarray(paint(n, (80, 48), (1, 2, 3))) for n in range(3))
    Path("in").mkdir()
    first.save("in/a.webp", save_all=True, append_images=rest, duration=40, lossless=True)
    first.save("in/still.webp")
    done = Pack("in")
    assert (done.frames, "1 .webp file, in/still.webp" in done.said) == ([[0, 1, 2]], True)


@pytest.mark.parametrize(
    "tar",
    [
        lambda: tar_of({"a.caption.txt": b"A", "a.mp4": None, "b.mp4": None, "b.mp4.txt": b"B"}),
        lambda: tar_of({"a.mp4": None, "b.mp4": None, "a.txt": b"A", "b.txt": b"B"}),
        lambda: tar_of({"a.mp4": None, "a.txt": b"A", "b.mp4": Path("a.mp4"), "b.txt": b"B"}),
        lambda: tar_of({"a.mp4": None, "a.txt": b"A"}) + tar_of({"b.mp4": None, "b.txt": b"B"}),
        lambda: gzip.compress(tar_of({"a.mp4": None, "a.txt": b"A", "b.mp4": None, "b.txt": b"B"})),
        lambda: tar_of(
            {"a.mp4": None, "a.txt.gz": gzip.compress(b"A")}
            | {"b.mp4.gz": gzip.compress(clip()), "b.txt": b"B"}
        ),
    ],
    ids=["two suffixes", "scattered", "hard link", "joined", "gzipped", "gzipped members"],
)
def test_tars_give_a_sample_for_each_key(tar):
    done = Pack(write({"in.tar": tar()}))
    assert (done.each("caption"), done.frames) == (["A", "B"], [[0, 1, 2, 3]] * 2)
    assert (done.each("source"), done.refused) == (["in.tar/a.mp4", "in.tar/b.mp4"], [])


def test_members_that_are_not_used_are_named():
    members = {"a.depth.mp4": clip(2), "a.mp4": None, "a.info.json": b'{"n": 1}', "a.z.npy": b""}
    done = Pack(write({"in.tar": tar_of(members)}))
    assert (done.frames, done.each("meta")) == ([[0, 1, 2, 3]], [{"n": 1}])
    assert "1 .mp4 member, in.tar/a.depth.mp4" in done.said
    assert "1 .npy member, in.tar/a.z.npy" in done.said


def test_two_views_with_one_caption_are_refused():
    members = {"a.left.mp4": None, "a.depth.mp4": None, "a.txt": b"A", "b.mp4": None}
    (cause,) = Pack(write({"in.tar": tar_of(members)})).refused
    assert "left.mp4 and depth.mp4 could each be its video" in cause


def test_a_cut_gzip_is_refused():
    write({"in/a.tar": tar_of({"a.mp4": None})})
    write({"in/b.tgz": gzip.compress(tar_of({"b.mp4": None}))[:-30]})
    (cause,) = Pack("in").refused
    assert "b.tgz: it cannot be unzipped" in cause


@pytest.mark.parametrize(
    ("box", "note"),
    [([0.2, 0.2, 0.6, 0.7], "between 0 and 1"), ([90, 1, 99, 9], "outside"), ([-5, 1, 99, 9], "")],
)
def test_implausible_boxes_are_noted(box, note):
    track = FACE | {"boxes": [{"frame": 0, "box": box}]}
    said = Pack([{"video": write({"walk.mp4": None}), "tracks": [track]}]).said
    assert (note in said, "1 video, walk.mp4" in said) == (True, bool(note))


def test_a_line_break_in_a_name_starts_no_line():
    write({"in/a.mp4": None, "in/b\nPacked 9.mp4": "junk", "in/c\nPacked 9.srt": ""})
    output = invoke("pack", "in", "-o", "out").output
    assert (output.count("\nPacked 9"), output.count("\\nPacked 9")) == (0, 2)


@pytest.mark.parametrize("kind", ["videos", "frames"])
def test_thumbnails_and_a_teaser_change_nothing(kind):
    for name in ("cat", "dog"):
        write({f"in/{name}/v001_thumb.jpg": "", f"in/{name}/v002_thumb.jpg": ""})
        if kind == "videos":
            write({f"in/{name}/v.mp4": None})
        else:
            write_images(Path(f"in/{name}/v"), numbered_jpegs(2))
    first, second = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    first.save("in/teaser.webp", save_all=True, append_images=[second])
    done = Pack("in")
    assert done.each("label") == [0, 1]
    assert "Not used: 4 .jpg files" in done.said
    assert "Not used: 1 .webp file" in done.said


def test_listed_captions_find_their_videos_or_are_named():
    write({"in/videos/a.MP4": None, "in/videos/b.mp4": None, "in/videos/c.mp4": None})
    write({"in/videos.txt": "a.mp4\nb\nb\ngone.mp4\nc", "in/prompt.txt": "A\nB\nC\nD\n\n"})
    done = Pack("in")
    assert done.each("caption") == ["A", "B", ""]
    assert done.each("meta") == [{}, {"captions": ["B", "C"]}, {}]
    assert "1 listed caption, gone.mp4 in in/videos.txt" in done.said


@pytest.mark.parametrize(
    "stray",
    [
        {"in/d/x/captions.json": ""},
        {"in/d/x/captions.json": '{"a": [{"start": 0}]}'},
        {"in/d/x/metadata.csv": "name,size\na,1"},
    ],
)
def test_a_stray_file_with_a_known_name_is_named_and_stops_nothing(stray):
    name = write(stray | {"in/d/x/a.mp4": None, "in/d/x/a.txt": "A"})
    done = Pack("in")
    assert (done.each("caption"), name in done.said) == (["A"], True)


def test_a_span_does_not_take_another_spans_caption():
    spans = json.dumps({"timestamp": [[0, 0.08], [0.08, 0.16]], "caption": ["A", "B"]})
    write({"m.csv": "path,start,end\na.mp4,0.08,0.16", "a.mp4": None, "a.json": spans})
    assert Pack("m.csv").each("caption") == [""]
