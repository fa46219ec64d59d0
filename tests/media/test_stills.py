"""A still image is one frame, and looks as Pillow shows it."""

from dataclasses import replace
from fractions import Fraction
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageOps

import wdsvid
from tests.helpers import antialiased, channels_last, psnr, run
from tests.media.test_native import assert_same, drawn, noise
from wdsvid import stages
from wdsvid.media.ingest.files import ingest
from wdsvid.media.write.splice import Excerpt, Splicer
from wdsvid.media.write.transcode import Transcode, transcode
from wdsvid.storage.ranges import MemoryBytes, all_of


def photo(mode="RGB", size=(97, 61)):
    """Smooth, and unlike itself under every turn and mirror."""
    coarse = Image.fromarray(np.moveaxis(noise(4, 8, (5, 4))[0], 0, -1))
    smooth = Image.merge("RGBA", [one.resize(size, Image.BICUBIC) for one in coarse.split()])
    return (smooth if mode in ("RGBA", "LA") else smooth.convert("RGB")).convert(mode)


def saved(image, kind, **options):
    image.save(file := BytesIO(), kind, **options)
    return file.getvalue()


def shown(content, mode="RGB"):
    image = ImageOps.exif_transpose(Image.open(BytesIO(content)))
    return np.asarray(image.convert("RGBA").convert(mode))


def ingested(content):
    return ingest(MemoryBytes(content), "a.img")


def assert_looks_right(media, content):
    (got,), expected = wdsvid.Video.of(media).frames(), shown(content)
    assert got.shape == expected.shape
    if media.video.codec.name == "mjpeg":  # Decoders of JPEG may round differently.
        assert psnr(got, expected) > 40
    else:
        assert_same(got, expected)


@pytest.mark.parametrize("size", [(96, 64), (97, 61), (1, 1)])
@pytest.mark.parametrize(
    ("kind", "mode", "options", "channels", "is_copied"),
    [
        ("JPEG", "RGB", {}, 3, True),
        ("JPEG", "RGB", {"progressive": True}, 3, True),
        ("JPEG", "RGB", {"subsampling": "4:2:2", "dpi": (72, 300)}, 3, True),
        ("JPEG", "RGB", {"subsampling": "4:4:4", "restart_marker_blocks": 2}, 3, True),
        ("JPEG", "RGB", {"keep_rgb": True}, 3, False),
        ("JPEG", "L", {}, 1, True),
        ("JPEG", "CMYK", {}, 3, False),
        ("PNG", "RGB", {}, 3, True),
        ("PNG", "RGB", {"transparency": (0, 0, 0)}, 4, True),
        ("PNG", "RGBA", {}, 4, True),
        ("PNG", "L", {}, 1, True),
        ("PNG", "LA", {}, 4, True),
        ("PNG", "1", {}, 1, True),
        ("PNG", "P", {}, 3, True),
        ("PNG", "P", {"transparency": bytes(range(256))}, 4, True),
        ("WEBP", "RGB", {}, 3, False),
        ("WEBP", "RGBA", {"lossless": True}, 4, False),
    ],
)
def test_a_still_looks_as_in_pillow(kind, mode, options, channels, is_copied, size):
    content = saved(photo(mode, size), kind, **options)
    done = ingested(content)
    media = done.media
    assert (media.is_image, media.video.picture.had_alpha) == (True, channels == 4)
    assert (content in all_of(media.data), done.treatment == "kept") == (is_copied, is_copied)
    assert_looks_right(media, content)
    own = np.moveaxis(drawn(media.video)[0], 0, -1)
    expected = np.atleast_3d(shown(content, {1: "L", 3: "RGB", 4: "RGBA"}[channels]))
    assert own.shape == expected.shape
    assert psnr(own, expected) > (40 if kind == "JPEG" else 100)
    small = run({"video": wdsvid.Video.of(media)}, [stages.Resize(20, 30), stages.Decode()])
    assert psnr(channels_last(small["video"]), antialiased(shown(content)[None], 30, 20)) > 33


def test_a_png_of_16_bits_keeps_them(tmp_path):
    values = noise(1, 16, (37, 23), 1)
    Image.fromarray(values[0, 0]).save(tmp_path / "a.png")
    video = wdsvid.Video(tmp_path / "a.png")
    assert_same(drawn(video.media.video), values)
    np.testing.assert_allclose(video.frames()[..., 1], values[0] / 257, atol=1.5)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(
    ("kind", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGB"), ("WEBP", "RGB")]
)
def test_a_still_is_upright(kind, mode, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation  # 0 and 9 mean nothing.
    content = saved(photo(mode), kind, exif=exif)
    media = ingested(content).media
    assert_looks_right(media, content)
    assert psnr(np.moveaxis(drawn(media.video)[0], 0, -1), shown(content)) > 40
    assert_looks_right(ingested(all_of(media.data)).media, content)  # The MP4 says so too.


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("JPEG", "RGB"), ("JPEG", "L"), *(("PNG", one) for one in ("RGB", "RGBA", "P", "L"))],
)
def test_a_still_can_be_spliced_and_transcoded(kind, mode):
    exif = Image.Exif()
    exif[0x0112] = 6
    image = photo("RGB", (192, 128))
    content = saved(image.quantize() if mode == "P" else image.convert(mode), kind, exif=exif)
    media = ingested(content).media
    whole = Excerpt(media.video, range(1))
    with Splicer() as splicer:
        (copied,), _ = splicer.splice([whole], None)
    assert_looks_right(replace(media, video=copied), content)
    new, kept, _ = transcode(whole, Transcode(short_side=64, fps=Fraction(120), crf=5))
    assert kept.tolist() == [0]
    frames = wdsvid.Video.of(replace(media, video=new)).frames()
    assert psnr(frames, antialiased(shown(content)[None], 64, 96)) > 30


def test_what_a_camera_adds_to_a_jpeg_is_passed_over():
    plain, other = saved(photo(), "JPEG"), photo(size=(20, 20))
    for content in (
        saved(photo(), "MPO", save_all=True, append_images=[other]),
        saved(photo(), "JPEG", comment=saved(other, "JPEG") * 2),  # Like a thumbnail.
        plain + b"\0\0\0\x18ftypmp42\xff\xda",  # Like a motion photo.
    ):
        media = ingested(content).media
        assert media.is_image
        assert_looks_right(media, plain)


@pytest.mark.parametrize("kind", ["PNG", "WEBP"])
def test_an_animation_is_no_still(kind):
    more = [photo().rotate(180)]
    media = ingested(saved(photo(), kind, save_all=True, append_images=more, duration=40)).media
    assert (media.is_image, len(media.video.frames)) == (False, 2)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_stream_of_images_is_refused(kind):
    with pytest.raises(wdsvid.Error, match=r"a\.img: it is a stream of images"):
        ingested(saved(photo(), kind) * 3)


@pytest.mark.parametrize(
    ("kind", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGB"), ("WEBP", "RGB")]
)
def test_a_broken_still_is_refused(kind, mode):
    content = saved(photo(mode), kind)
    for end in 14, 40, len(content) // 2, len(content) - 30:
        with pytest.raises(wdsvid.Error, match=r"a\.img: the image is .*truncated"):
            ingested(content[:end])
    if mode == "RGB" and kind != "WEBP":  # Damage in the others cannot be told.
        with pytest.raises(wdsvid.Error, match=r"a\.img: the image is damaged"):
            ingested(content[:-400] + content[-100:])


def test_a_huge_still_is_refused():
    with pytest.raises(wdsvid.Error, match="20000x1, over the limit"):
        ingested(saved(Image.new("L", (20000, 1)), "PNG"))
