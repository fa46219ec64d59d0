from fractions import Fraction
from unittest import mock

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wdsvid
from wdsvid.media.read import swscale
from wdsvid.media.read.render import Canvas
from wdsvid.media.streams import IDENTITY_MATRIX, Picture
from wdsvid.view.geometry import Geometry
from wdsvid.view.placement import place

GUARD = 64
PICTURE = Picture(640, 480, IDENTITY_MATRIX, Fraction(1))
WHOLE = Geometry.whole(640, 480, Fraction(1))


def noise(pixel_format, width=96, height=40, matrix=2, color_range=0):
    frame = av.VideoFrame(width, height, pixel_format)
    for number, plane in enumerate(frame.planes):
        plane.update(np.random.default_rng(number).bytes(plane.buffer_size))
    frame.colorspace, frame.color_range = matrix, color_range
    return frame


@given(
    pixel_format=st.sampled_from(sorted(swscale.FAST_FORMATS)),
    matrix=st.sampled_from([1, 2, 4, 5, 6, 7, 9]),
    color_range=st.integers(0, 2),
    corner=st.tuples(st.integers(0, 16), st.integers(0, 10)),
    size=st.tuples(st.integers(1, 4), st.integers(1, 10)),
    packed=st.booleans(),
    misalignment=st.integers(0, 15),
)
def test_gives_the_pixels_of_a_whole_conversion_and_writes_no_others(
    pixel_format, matrix, color_range, corner, size, packed, misalignment
):
    frame = noise(pixel_format, matrix=matrix, color_range=color_range)
    left, top, width, height = box = 2 * corner[0], 2 * corner[1], 16 * size[0], 2 * size[1]
    memory = np.full(misalignment + 3 * width * height + 2 * GUARD, 7, np.uint8)
    shape = (height, width, 3) if packed else (3, height, width)
    out = memory[misalignment + GUARD : -GUARD].reshape(shape)
    swscale.Converter(frame, box, packed).convert(frame, out)

    truth = frame.to_ndarray(format="rgb24", threads=1)[top : top + height, left : left + width]
    np.testing.assert_array_equal(out, truth if packed else truth.transpose(2, 0, 1))
    assert {*memory[: misalignment + GUARD], *memory[-GUARD:]} == {7}


@pytest.mark.parametrize(
    "box",
    [(1, 0, 16, 2), (0, 1, 16, 2), (0, 0, 24, 2), (0, 0, 16, 3), (82, 0, 16, 2), (0, 40, 16, 2)],
)
def test_refuses_a_rectangle_that_it_would_get_wrong(box):
    with pytest.raises(ValueError, match="not for the fast path"):
        swscale.Converter(noise("yuv420p"), box, packed=False)


def test_refuses_an_array_that_it_would_overrun():
    frame = noise("yuv420p")
    converter = swscale.Converter(frame, (0, 0, 16, 2), packed=False)
    for out in (np.zeros((3, 2, 15), np.uint8), np.zeros((3, 2, 32), np.uint8)[..., ::2]):
        with pytest.raises((TypeError, ValueError), match=r"not uint8|contiguous"):
            converter.convert(frame, out)


@pytest.mark.parametrize("layout", ["planar", "packed"])
@pytest.mark.parametrize("pixel_format", sorted(swscale.FAST_FORMATS))
@pytest.mark.parametrize("size", [(640, 480), (480, 360), (800, 600)])
def test_a_canvas_draws_the_same_without_it(layout, pixel_format, size):
    tags = [(2, 0), (1, 1), (1, 2), (9, 1), (5, 2)]  # They change from frame to frame.
    frames = [noise(pixel_format, 640, 480, *tag) for tag in tags]

    def drawn(left, top):
        geometry = WHOLE.resized(*size).window(left, top, 416, 320)
        strips = place(geometry, PICTURE, len(frames))
        canvas = Canvas(PICTURE, np.arange(len(frames)), strips, layout=layout)
        out = np.zeros((len(frames), *canvas.frame_shape), np.uint8)
        for position, frame in enumerate(frames):
            canvas.draw(frame, position, out[position])
        return out

    corners = [(0, 0), (1, 0), (0, 1), (12, 6), (33, 21), (64, 40)]
    spy = mock.patch.object(
        swscale.Converter, "convert", autospec=True, side_effect=swscale.Converter.convert
    )
    with spy as convert:
        direct = [drawn(*corner) for corner in corners]
    assert convert.called
    with mock.patch.object(swscale, "_library", lambda: None):
        np.testing.assert_array_equal(direct, [drawn(*corner) for corner in corners])


def test_a_frame_that_was_refused_is_refused_again():
    canvas = Canvas(PICTURE, np.arange(1), place(WHOLE, PICTURE, 1), layout="planar")
    out = np.zeros(canvas.frame_shape, np.uint8)
    canvas.draw(noise("yuv420p", 640, 480), 0, out)
    for _ in range(2):
        with pytest.raises(wdsvid.Error, match="cannot be converted"):
            canvas.draw(noise("yuv420p", 640, 480, matrix=8), 0, out)
