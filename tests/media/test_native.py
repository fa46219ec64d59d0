"""Grey, deep and transparent video keeps every value, from packing to drawing."""

from dataclasses import replace
from fractions import Fraction
from io import BytesIO

import av
import numpy as np
import pytest
import torch
from PIL import Image

import wdsvid
from tests.helpers import psnr, sequential
from wdsvid.media.ingest.files import ingest
from wdsvid.media.ingest.images import ingest_images
from wdsvid.media.read.decode import coding_of
from wdsvid.media.read.native import NativeCanvas, layout_of
from wdsvid.media.read.render import render
from wdsvid.media.read.strips import Strip
from wdsvid.media.write.lossless import write_frames
from wdsvid.media.write.splice import Excerpt, Splicer
from wdsvid.media.write.transcode import Transcode, transcode
from wdsvid.storage.ranges import MemoryBytes, all_of

X265 = {"x265-params": "lossless=1:log-level=none:pools=none"}


def noise(channels, bits, size=(64, 48), count=5):
    """(T, C, H, W), with the lowest and the highest value."""
    values = np.random.default_rng(0).integers(0, 1 << bits, (count, channels, *size[::-1]))
    values[..., 0, 0], values[..., -1, -1] = 0, (1 << bits) - 1
    return values.astype(np.uint16 if bits > 8 else np.uint8)


def frame_from(values, pix_fmt):
    """`values` are in the order of the format's name, but RGB for the planes of GBR."""
    _, height, width = values.shape
    frame = av.VideoFrame(width, height, pix_fmt)
    values = values.astype(">u2") if pix_fmt.endswith("be") else values
    if pix_fmt.startswith("gbr"):
        values = values[[1, 2, 0, 3][: len(values)]]
    if len(frame.planes) == 1:
        values = [np.moveaxis(values, 0, -1).reshape(height, -1)]
    for plane, rows in zip(frame.planes, values, strict=True):
        target = np.frombuffer(plane, rows.dtype).reshape(plane.height, -1)
        width = rows.shape[1] if len(values) == 1 else plane.width
        target[:, :width] = rows[: plane.height, :width]
    return frame


def encode(path, values, codec, pix_fmt, options=None, **tags):
    with av.open(str(path), "w") as file:
        height, width = values.shape[2:]
        stream = file.add_stream(codec, 25, options=dict(options or {}), width=width, height=height)
        stream.codec_context.pix_fmt, stream.codec_context.thread_count = pix_fmt, 1
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for one in values:
            file.mux(stream.encode(frame_from(one, pix_fmt)))
        file.mux(stream.encode())
    return path


def ingested(path):
    return ingest(MemoryBytes(path.read_bytes()), path.name)


def strip(start, stop, length=None, count=5, *, size=None, shift=0, flip=False):
    length = length or stop - start
    size, shift = size or length, np.broadcast_to(shift, count)
    return Strip(
        start, stop, length, flip, size, shift, shift.clip(0), (shift + length).clip(0, size)
    )


def drawn(stream, strips=None, interpolation="nearest", indices=None):
    indices = np.arange(len(stream.frames)) if indices is None else np.array(indices)
    strips = strips or [strip(0, side, count=len(indices)) for side in stream.picture.upright_size]
    layout = layout_of(stream)
    canvas = NativeCanvas(stream.picture, indices, strips, layout, interpolation)
    out = np.zeros((len(indices), *canvas.frame_shape), layout[1])
    render(stream, canvas, out)
    return out


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.fixture(scope="module")
def depth(tmp_path_factory):
    values = noise(1, 16)
    path = encode(tmp_path_factory.mktemp("depth") / "a.mkv", values, "ffv1", "gray16le")
    return ingested(path).media.video, values


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt", "channels", "bits", "options", "treatment"),
    [
        ("a.mkv", "ffv1", "gray16le", 1, 16, {"g": "3"}, "remuxed"),
        ("a.avi", "ffv1", "gray10le", 1, 10, {"level": "1"}, "remuxed"),
        ("a.mkv", "ffv1", "gray", 1, 8, {}, "remuxed"),
        ("a.mkv", "ffv1", "gbrp12le", 3, 12, {}, "remuxed"),
        ("a.mp4", "ffv1", "gbrap10le", 4, 10, {}, "remuxed"),
        ("a.mp4", "libx265", "gray12le", 1, 12, X265, "kept"),
        ("a.mkv", "libx265", "gray", 1, 8, X265, "remuxed"),
        ("a.mp4", "libx264", "gray", 1, 8, {"qp": "0"}, "kept"),
        ("a.mkv", "libx264", "gray10le", 1, 10, {"qp": "0"}, "remuxed"),
        ("a.nut", "rawvideo", "gray", 1, 8, {}, "lossless"),
        ("a.nut", "rawvideo", "gray12be", 1, 12, {}, "lossless"),
        ("a.mov", "png", "gray16be", 1, 16, {}, "lossless"),
        ("a.mov", "png", "rgb24", 3, 8, {}, "lossless"),
        ("a.mov", "png", "rgba", 4, 8, {}, "lossless"),
        ("a.mov", "png", "rgb48be", 3, 16, {}, "lossless"),
        ("a.mov", "png", "rgba64be", 4, 16, {}, "lossless"),
        ("a.mov", "png", "ya8", 2, 8, {}, "lossless"),
        ("a.mov", "png", "ya16be", 2, 16, {}, "lossless"),
    ],
)
def test_every_value_is_kept(tmp_path, name, codec, pix_fmt, channels, bits, options, treatment):
    values = noise(channels, bits, (64, 48) if "x26" in codec else (37, 23))
    tags = {"color_range": 1} if channels == 1 and codec != "png" else {}  # Limited.
    path = encode(tmp_path / name, values, codec, pix_fmt, options, **tags)
    values = values[:, [0, 0, 0, 1]] if channels == 2 else values
    done = ingested(path)
    stream = done.media.video
    assert (done.treatment, done.media.is_image) == (treatment, False)
    assert (coding_of(stream).bit_depth, stream.picture.had_alpha) == (bits, channels in (2, 4))
    assert_same(drawn(stream), values)
    assert_same(drawn(stream, indices=[4, 1, 4]), values[[4, 1, 4]])
    np.testing.assert_allclose(wdsvid.Video.of(done.media).frames(), sequential(path), atol=1)

    chosen = write_frames(stream, [0, 2, 2, 4], "a").video
    assert coding_of(chosen).bit_depth == bits
    assert_same(drawn(chosen), values[[0, 2, 2, 4]])
    with Splicer() as splicer:
        (cut,), _ = splicer.splice([Excerpt(stream, range(2, 4))], None)
    assert_same(drawn(cut), values[2:4])


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (300, 1), (1, 300)])
def test_the_smallest_frames_are_kept(tmp_path, size):
    values = noise(4, 8, size)
    assert_same(
        drawn(ingested(encode(tmp_path / "a.mov", values, "png", "rgba")).media.video), values
    )


@pytest.mark.parametrize(
    ("pix_fmt", "size", "stored_as"),
    [
        ("yuv420p", (64, 48), "h264"),
        ("yuv420p", (37, 23), "h264"),
        ("yuv422p10le", (64, 48), "h264"),
        ("yuv420p10le", (37, 23), "ffv1"),
        ("yuva420p10le", (37, 23), "ffv1"),
        ("yuv444p16le", (64, 48), "ffv1"),
    ],
)
def test_ffv1_is_used_only_where_h264_would_lose_something(tmp_path, pix_fmt, size, stored_as):
    components = av.VideoFormat(pix_fmt).components
    values = noise(len(components), bits := components[0].bits, size)
    path = encode(tmp_path / "a.nut", values, "rawvideo", pix_fmt)
    stream = ingested(path).media.video
    assert stream.codec.name == stored_as
    if bits == 8:
        assert_same(np.moveaxis(drawn(stream), 1, -1), sequential(path))
        return
    with av.open(BytesIO(all_of(stream.data))) as file:
        for frame, planes in zip(file.decode(video=0), values, strict=True):
            for plane, expected in zip(frame.planes, planes, strict=True):
                got = np.frombuffer(plane, np.uint16).reshape(plane.height, -1)
                assert_same(got[:, : plane.width], expected[: plane.height, : plane.width])
    assert_same(drawn(stream)[:, 3:], values[:, 3:])


def test_alpha_beside_yuv_is_exact(tmp_path):
    values = noise(4, 8, (18, 17))
    stream = ingested(encode(tmp_path / "a.nut", values, "rawvideo", "yuva420p")).media.video
    assert_same(drawn(stream)[:, 3], values[:, 3])


def test_deep_colour_follows_its_matrix_and_is_not_tone_mapped(tmp_path):
    values = np.broadcast_to(np.uint16([400, 450, 600])[:, None, None], (1, 3, 16, 16))
    tags = {"colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": 16}
    path = encode(tmp_path / "a.mkv", values, "ffv1", "yuv444p10le", **tags)
    luma, blue, red = (400 - 64) / 876, (450 - 512) / 896, (600 - 512) / 896
    rgb = [luma + 1.4746 * red, luma - 0.16455 * blue - 0.57135 * red, luma + 1.8814 * blue]
    got = drawn(ingested(path).media.video)[0, :, 8, 8]
    np.testing.assert_allclose(got, 1023 * np.array(rgb), atol=3)


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_the_transparency_of_webm_is_kept_where_it_shows(tmp_path, codec):
    values = np.full((3, 4, 48, 64), 128, np.uint8)
    values[:, 3] = 255
    options = {"auto-alt-ref": "0", "crf": "4", "b": "5M"}
    opaque = ingested(encode(tmp_path / "opaque.webm", values, codec, "yuva420p", options))
    assert opaque.media.video.codec.name != "ffv1"
    values[2, 3, :, :32] = 40
    stream = ingested(encode(tmp_path / "a.webm", values, codec, "yuva420p", options)).media.video
    np.testing.assert_allclose(drawn(stream)[:, 3], values[:, 3], atol=2)


def test_grey_h264_stays_grey_when_it_is_patched(tmp_path):
    values = noise(1, 8)
    path = encode(tmp_path / "a.mp4", values, "libx264", "gray", {"qp": "0", "g": "1"})
    content, last = bytearray(path.read_bytes()), ingested(path).media.video.packets[4:5][0]
    content[last["offset"] : last["offset"] + last["size"]] = b"\xff" * int(last["size"])
    stream = ingest(MemoryBytes(bytes(content)), "a", fault_tol=1).media.video
    assert stream.patched == (4,)
    assert_same(drawn(stream), values[[0, 1, 2, 3, 3]])


def test_floats_are_refused(tmp_path):
    with av.open(str(tmp_path / "a.mov"), "w") as file:
        stream = file.add_stream("exr", 25, width=16, height=16)
        stream.codec_context.pix_fmt = "grayf32le"
        frame = av.VideoFrame.from_ndarray(np.full((16, 16), 7.5, np.float32), "grayf32le")
        file.mux(stream.encode(frame) + stream.encode())
    with pytest.raises(wdsvid.Error, match=r"a\.mov: .*floats.*16-bit"):
        ingested(tmp_path / "a.mov")


def pngs(pictures):
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(file := BytesIO(), "PNG")
        yield f"{number}.png", file.getvalue()


def test_a_folder_of_pngs_keeps_its_depth_and_any_frames_alpha():
    values = noise(1, 16, (37, 23))
    assert_same(drawn(ingest_images(pngs(values[:, 0]), Fraction(25), "a").media.video), values)
    values = noise(4, 8, count=2)
    values[0, 3] = 255
    first, second = np.moveaxis(values, 1, -1)
    stream = ingest_images(pngs([first[..., :3], second]), Fraction(25), "a").media.video
    assert stream.picture.had_alpha
    assert_same(drawn(stream), values)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("flip", [False, True])
def test_nearest_takes_the_pixel_under_each_centre(depth, turns, flip):
    stream, values = depth
    a, b, c, d = [(1, 0, 0, 1), (0, -1, 1, 0), (-1, 0, 0, -1), (0, 1, -1, 0)][turns]
    picture = replace(stream.picture, display_matrix=(a, b, 0, c, d, 0, 0, 0, 1))
    stream, upright = replace(stream, picture=picture), np.rot90(values, turns, (2, 3))
    x = strip(4, 41, 15, size=12, shift=np.arange(-3, 2), flip=flip)  # It pans, and is padded.
    y = strip(6, 20, 33, size=30, shift=-2, flip=not flip)

    def under(one, position, pixel):
        along = pixel + Fraction(1, 2) - int(one.shift[position])
        along = (one.length - along if one.reversed else along) / one.length
        return int(one.start + along * (one.stop - one.start)) if 0 < along < 1 else None

    got = drawn(stream, (x, y))
    for position, row, column in np.ndindex(5, 30, 12):
        source = under(y, position, row), under(x, position, column)
        expected = 0 if None in source else upright[position, 0][source]
        assert got[position, 0, row, column] == expected
    written = write_frames(stream, range(5), "a").video
    assert not any(written.picture.orientation)
    assert_same(drawn(written), upright)


@pytest.mark.parametrize("size", [(20, 13), (100, 70)])
@pytest.mark.parametrize(("pix_fmt", "channels", "bits"), [("gray16be", 1, 16), ("rgba", 4, 8)])
def test_scaling_equals_torchs(tmp_path, size, pix_fmt, channels, bits):
    values = noise(channels, bits)
    stream = ingested(encode(tmp_path / "a.mov", values, "png", pix_fmt)).media.video
    pixels = torch.from_numpy(values.astype(np.float64))
    expected = torch.nn.functional.interpolate(pixels, size[::-1], mode="bilinear", antialias=True)
    got = drawn(stream, (strip(0, 64, size[0]), strip(0, 48, size[1])), "bilinear")
    np.testing.assert_allclose(got, expected, atol=1.01, rtol=0)
    assert_same(drawn(write_frames(stream, range(5), "a", size=size).video), got)


def test_written_frames_can_be_scaled_without_new_values(depth):
    stream, values = depth
    stream = replace(stream, patched=(3,))
    new = write_frames(stream, [1, 3, 3], "a", size=(32, 16), interpolation="nearest").video
    assert_same(drawn(new), values[[1, 3, 3], :, 1::3, 1::2])
    assert (new.patched, new.duration) == ((1, 2), Fraction(3, 25))
    with pytest.raises(ValueError, match="0 to 4"):
        write_frames(stream, [5], "a")


@pytest.mark.parametrize(
    ("codec", "pix_fmt", "channels", "bits"),
    [
        ("ffv1", "gray16le", 1, 16),
        ("png", "gray16be", 1, 16),
        ("png", "gray", 1, 8),
        ("png", "rgba", 4, 8),
        ("png", "rgb48be", 3, 16),
    ],
)
def test_ffv1_transcodes(tmp_path, codec, pix_fmt, channels, bits):
    ramp = np.linspace(0, (1 << bits) - 1, 64) * np.linspace(1, 0.5, channels)[:, None, None]
    values = np.broadcast_to(ramp, (4, channels, 48, 64)).astype(noise(1, bits).dtype)
    path = encode(tmp_path / ("a.mov" if codec == "png" else "a.mkv"), values, codec, pix_fmt)
    media = ingested(path).media
    new, kept, _ = transcode(Excerpt(media.video, range(1, 4)), Transcode())
    assert (media.video.codec.name, kept.tolist()) == ("ffv1", [1, 2, 3])
    assert psnr(wdsvid.Video.of(replace(media, video=new)).frames(), sequential(path)[1:]) > 38
