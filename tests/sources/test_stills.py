"""Which images become samples of their own, and which stay frames or thumbnails."""

import io
import json

import pytest
from PIL import Image

import wdsvid
from tests.helpers import invoke, numbers
from tests.scenes import write_wav
from tests.sources.building import Pack, photo, tar_of, write

pytestmark = pytest.mark.usefixtures("here")


def contents(packed):
    return {
        one["source"]: (one["caption"], numbers(one["video"].frames())) for one in packed.samples
    }


def stills():
    return [one["source"] for one in wdsvid.Dataset("out", "is_image")]


def test_captioned_photos_and_videos_pack_with_no_options():
    write({"in/a.jpg": photo(1), "in/a.txt": "A", "in/v.mp4": None, "in/v.txt": "V"})
    write({"in/b.PNG": photo(2, "PNG"), "in/b.json": json.dumps({"caption": "B"})})
    write({"in/x/c.webp": photo(3, "WEBP"), "in/x/c.webp.txt": "C".encode("utf-16")})
    write({"in/y/d.jpeg": photo(4), "in/y/captions.json": json.dumps({"d.jpeg": ["D"]})})
    result = invoke("pack", "in", "-o", "out", "--strict", "--workers", 1)
    assert (result.exit_code, "Not used" in result.stdout) == (0, False)
    assert "Packed 5 samples" in result.stdout
    assert "4 samples came from a still image" in result.stdout
    assert contents(Pack("in")) == {
        "v.mp4": ("V", [0, 1, 2, 3]),
        "a.jpg": ("A", [1]),
        "b.PNG": ("B", [2]),
        "x/c.webp": ("C", [3]),
        "y/d.jpeg": ("D", [4]),
    }
    assert stills() == ["a.jpg", "b.PNG", "x/c.webp", "y/d.jpeg"]


def test_numbered_images_with_captions_are_stills_unless_a_template_names_them():
    for n in range(1, 6):
        write({f"in/x/image{n}.jpg": photo(n), f"in/x/image{n}.txt": f"photo {n}"})
    write({"in/x/image6.jpg": photo(6)})
    packed = Pack("in")
    assert contents(packed) == {f"x/image{n}.jpg": (f"photo {n}", [n]) for n in range(1, 6)}
    assert "Not used: 1 .jpg file, in/x/image6.jpg" in packed.said
    assert contents(Pack("in", image_tmpl="image{}.jpg")) == {"x": ("", [1, 2, 3, 4, 5, 6])}


@pytest.mark.parametrize(
    "labels",
    ["0 0.5 .25 1e-1 -0.1\r\n3 1 1 1 1\n", "", "7".encode("utf-16"), "0 1.5e-3\n" * 999],
    ids=["boxes", "empty", "utf-16", "long"],
)
def test_numbers_are_no_captions(labels):
    for n in range(3):
        write({f"in/x/{n:05d}.jpg": photo(n), f"in/x/{n:05d}.txt": labels})
    write({"in/x/classes.txt": "dog"})
    assert (contents(Pack("in")), stills()) == ({"x": ("", [0, 1, 2])}, [])
    packed = Pack("in", images=True)
    assert contents(packed) == {f"x/{n:05d}.jpg": ("", [n]) for n in range(3)}
    assert all(("txt" in one) == bool(labels) for one in packed.each("meta"))


def test_thumbnails_and_uncaptioned_images_are_named_and_left():
    write({"in/v.mp4": None, "in/v.txt": "V", "in/v.jpg": photo(1), "in/a.jpg": photo(2)})
    write({"in/a.json": json.dumps({"width": 80})})
    packed = Pack("in")
    assert packed.each("source") == ["v.mp4"]
    assert "2 .jpg files" in packed.said
    assert "--images" in packed.said
    assert contents(Pack("in", images=True)) == {"v.mp4": ("V", [0, 1, 2, 3]), "a.jpg": ("", [2])}


def test_stills_beside_a_frame_folder():
    write({f"in/v/{n:05d}.jpg": photo(n) for n in range(3)})
    write({"in/v.txt": "V", "in/v.jpg": photo(8), "in/a.jpg": photo(9), "in/a.txt": "A"})
    assert contents(Pack("in")) == {"v": ("V", [0, 1, 2]), "a.jpg": ("A", [9])}


def test_class_folders_of_images_get_labels_and_a_cover_takes_none_away():
    write({"in/cat/n1_1.JPEG": photo(1), "in/cat/n1_2.JPEG": photo(2), "in/dog/a.jpg": photo(3)})
    packed = Pack("in", images=True)
    assert (packed.frames, packed.each("label")) == ([[1], [2], [3]], [0, 0, 1])
    write({"v/cat/a.mp4": None, "v/dog/a.mp4": None, "v/cover.jpg": photo(1), "v/cover.txt": "C"})
    assert Pack("v").each("label") == [0, 1, None]


def test_masks_and_fields_are_no_stills():
    track = {"id": 1, "part": "face", "masks": {"0": "masks/m.png"}}
    Image.new("L", (80, 48), 1).save(mask := io.BytesIO(), "PNG")
    write({"in/a.jpg": photo(1), "in/a.json": json.dumps({"tracks": [track]})})
    write({"in/a.edges.png": photo(5, "PNG"), "in/masks/m.png": mask.getvalue()})
    packed = Pack("in", images=True, fields={"edges": ".edges.png,aligned"})
    assert packed.field("edges") == {"a.jpg": [5]}
    assert packed.samples[0]["tracks"][1]["face"].masks().all()


@pytest.mark.parametrize(
    "files",
    [
        {"m.csv": "path\na.jpg\nv.mp4"},
        {"m.csv": "video,image\n,a.jpg\nv.mp4,a.jpg"},
        {"m.jsonl": '{"image": "a.jpg"}\n{"video": "v.mp4"}'},
        {"m.jsonl": '{"video": null, "image_path": "a.jpg"}\n{"video": "v.mp4"}'},
        {"list.txt": "a.jpg 0\nv.mp4 1"},
    ],
)
def test_an_image_that_is_listed_needs_no_caption(files):
    packed = Pack(write(files | {"a.jpg": photo(7), "v.mp4": None}))
    assert (packed.frames, stills()) == ([[7], [0, 1, 2, 3]], ["a.jpg"])


def test_a_row_that_lacks_its_video_does_not_become_its_field():
    write({"m.csv": "video,image\n,a.jpg\nv.mp4,a.jpg", "a.jpg": photo(7), "v.mp4": None})
    packed = Pack("m.csv", fields={"face": "image"})
    assert (packed.field("face"), len(packed.refused)) == ({"v.mp4": [7]}, 1)


def test_single_files_and_records():
    write({"a.jpg": photo(1), "b.png": photo(2, "PNG")})
    assert Pack(["a.jpg", "b.png"]).frames == [[1], [2]]
    packed = Pack([{"image": "a.jpg"}, {"video": photo(3, "WEBP"), "source": "c"}])
    assert (packed.frames, stills()) == ([[1], [3]], ["a.jpg", "c"])


def test_tars_of_images():
    members = {"a.jpg": photo(1), "a.txt": b"A", "b.webp": photo(2, "WEBP")}
    members |= {"b.json": b'{"caption": "B"}', "c.jpg": photo(3), "c.cls": b"5"}
    members |= {"d.jpg": photo(4), "d.png": photo(5, "PNG"), "d.txt": b"D"}
    packed = Pack(write({"in.tar": tar_of(members)}))
    assert contents(packed) == {"in.tar/a.jpg": ("A", [1]), "in.tar/b.webp": ("B", [2])}
    assert "sample c: it has no video, and its image has no caption. --images" in packed.said
    assert "sample d: it has no video, and jpg and png could each be its still" in packed.said
    packed = Pack("in.tar", images=True, fields={"edges": ".png,optional"})
    assert packed.each("label") == [None, None, 5, None]
    assert [*packed.field("edges").values()] == [None, None, None, [5]]


def test_sound_is_joined_to_a_still_by_name(here):
    write({"in/a.jpg": photo(1), "in/a.txt": "A"})
    write_wav(here / "sound/a.wav", [9000] * 800, 8000)
    (video,) = Pack("in", audio="sound").each("video")
    assert video.audio().mean() == pytest.approx(9000 / 32768, abs=0.01)


def test_a_damaged_photo_is_refused_by_name():
    for name, content in {"a": photo(1), "b": photo(2)[:-200], "c": b"junk"}.items():
        write({f"in/{name}.jpg": content, f"in/{name}.txt": "A photo"})
    packed = Pack("in")
    assert packed.frames == [[1]]
    assert "in/b.jpg: the image is truncated" in packed.said
    assert "in/c.jpg: it is not a video in a format that wdsvid reads, nor a JPEG" in packed.said
