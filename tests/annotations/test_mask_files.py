import json

import numpy as np
import pytest
from PIL import Image, ImageFilter

import wdsvid
from tests.scenes import Person, Scene, pack_one, refusal, write_consisid, write_numbered

SHAPE = np.zeros((48, 80), bool)
SHAPE[7:30, 11:43] = np.random.default_rng(0).random((23, 32)) < 0.7
OTHER = np.zeros((48, 80), bool)
OTHER[35:, 70:] = True


def palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


def coloured(*layers):
    return Image.fromarray(sum(mask[..., None] * np.uint8(colour) for mask, colour in layers))


def clear_at(image, index):
    image.info["transparency"] = index
    return image


ONE_OBJECT = {
    "palette with a clear ground": clear_at(palette(~SHAPE, [(255, 0, 0), (255, 255, 255)]), 1),
    "palette, black on clear": clear_at(palette(~SHAPE, [(0, 0, 0), (255, 255, 255)]), 1),
    "1-bit": Image.fromarray(SHAPE),
    "8-bit ones": Image.fromarray(SHAPE.astype(np.uint8)),
    "8-bit white": Image.fromarray(SHAPE * np.uint8(255)),
    "16-bit": Image.fromarray(SHAPE * np.uint16(512)),
    "soft edges": Image.fromarray((SHAPE * (np.arange(80) * 6 + 3).clip(1, 255)).astype(np.uint8)),
    "palette": palette(SHAPE * 2, [(0, 0, 0), (9, 9, 9), (0, 128, 0)]),
    "palette with black last": palette(~SHAPE, [(255, 255, 255), (0, 0, 0)]),
    "RGB": coloured((SHAPE, (0, 0, 200))),
    "RGBA, opaque": coloured((SHAPE, (255, 255, 255))).convert("RGBA"),
    "RGBA, black on clear": coloured((SHAPE, (0, 0, 0, 255))),
    "RGBA, white on clear white": coloured((SHAPE, (255,) * 4), (~SHAPE, (255, 255, 255, 0))),
}
TWO_OBJECTS = {
    "palette, by colour": (
        palette(SHAPE * 1 + OTHER * 2, [(0, 0, 0), (128, 0, 0), (0, 128, 0)]),
        [128, 0, 0],
        [0, 128, 0],
    ),
    "palette, with a black object": (
        palette(SHAPE * 1 + OTHER * 2, [(255, 255, 255), (0, 0, 0), (0, 128, 0)]),
        1,
        2,
    ),
    "8-bit": (Image.fromarray((SHAPE * 3 + OTHER * 255).astype(np.uint8)), 3, 255),
    "16-bit": (Image.fromarray((SHAPE * 257 + OTHER * 1).astype(np.uint16)), 257, 1),
    "palette": (palette(SHAPE * 1 + OTHER * 2, [(0, 0, 0), (128, 0, 0), (0, 128, 0)]), 1, 2),
    "grey as RGB": (coloured((SHAPE, (1, 1, 1)), (OTHER, (2, 2, 2))), 1, [2, 2, 2]),
    "RGB": (coloured((SHAPE, (255, 0, 0)), (OTHER, (9, 9, 9))), [255, 0, 0], [9, 9, 9]),
}


def track(person=1, **fields):
    return {"id": person, "part": "face", "masks": {"3": "../m.png"}, **fields}


@pytest.mark.parametrize("kind", ONE_OBJECT)
def test_one_object(tmp_path, kind):
    ONE_OBJECT[kind].save(tmp_path / "m.png")
    face = pack_one(tmp_path, [track()])["tracks"][1]["face"]
    np.testing.assert_array_equal(face.masks([3, 4]), [SHAPE, np.zeros_like(SHAPE)])
    assert face.valid_frames.tolist() == [3]


@pytest.mark.parametrize(
    "soften",
    [
        lambda m: m.resize((80, 48), Image.Resampling.BILINEAR),
        lambda m: m.resize((80, 48)).filter(ImageFilter.GaussianBlur(3)),
    ],
)
def test_soft_edges_are_one_object(tmp_path, soften):
    small = Image.new("L", (40, 24))
    small.paste(255, (10, 10, 15, 15))
    soften(small).save(tmp_path / "m.png")
    face = pack_one(tmp_path, [track()])["tracks"][1]["face"]
    np.testing.assert_array_equal(face.masks([3])[0], np.asarray(soften(small)) > 0)


@pytest.mark.parametrize("mask_id", [1, 255])
def test_a_one_bit_mask_answers_to_either_id(tmp_path, mask_id):
    ONE_OBJECT["1-bit"].save(tmp_path / "m.png")
    face = pack_one(tmp_path, [track(mask_id=mask_id)])["tracks"][1]["face"]
    np.testing.assert_array_equal(face.masks([3])[0], SHAPE)


@pytest.mark.parametrize("kind", TWO_OBJECTS)
def test_several_objects_are_split_by_id(tmp_path, kind):
    image, first, second = TWO_OBJECTS[kind]
    image.save(tmp_path / "m.png")
    tracks = pack_one(tmp_path, [track(1, mask_id=first), track(2, mask_id=second)])["tracks"]
    np.testing.assert_array_equal(tracks[1]["face"].masks([3])[0], SHAPE)
    np.testing.assert_array_equal(tracks[2]["face"].masks([3])[0], OTHER)


@pytest.mark.parametrize(
    ("save", "fields", "cause"),
    [
        (TWO_OBJECTS["8-bit"][0].save, {}, "several objects (values 3, 255)"),
        (
            Image.fromarray(np.tile(np.arange(80, dtype=np.uint8) // 20, (48, 1))).save,
            {},
            "values 1, 2, 3",
        ),
        (ONE_OBJECT["8-bit white"].save, {"mask_id": 4}, "no pixel of value 4"),
        (Image.new("L", (40, 24)).save, {}, "it is 40x24 but the upright video is 80x48"),
        (lambda path: Image.new("L", (80, 48)).save(path, "JPEG"), {}, "not a PNG"),
        (lambda path: None, {}, "missing"),
    ],
)
def test_bad_masks_are_refused(tmp_path, save, fields, cause):
    save(tmp_path / "m.png")
    write_numbered(tmp_path / "in/v.mp4", 5)
    (tmp_path / "in/v.json").write_text(json.dumps({"tracks": [track(**fields)]}))
    message = refusal(tmp_path / "in", tmp_path / "out")
    assert cause in message
    assert "m.png" in message


def test_consisid_masks_shared_between_objects_or_saved_as_white(tmp_path):
    person = Person(1, valid=[0, 1], control=0)
    write_consisid(tmp_path / "set", {"v": Scene(3, [person])})
    folder = tmp_path / "set/track_masks_data/v/tracking_mask_results/1"
    face, head = np.zeros((2, 128, 192), np.uint8)
    face[10:20, 10:20], head[30:40, 10:20] = 1, 1
    for frame, values in enumerate([face + 2 * head, 255 * face, 2 * head]):
        Image.fromarray(values).save(folder / f"annotated_frame_{frame:05d}.png")
    wdsvid.pack(tmp_path / "set", tmp_path / "out", quiet=True)
    masks = wdsvid.Dataset(tmp_path / "out")[0]["tracks"][1]["face"].masks()
    np.testing.assert_array_equal(masks, [face, face, 0 * face])

    Image.fromarray(2 * head).save(folder / "annotated_frame_00001.png")
    assert "holds objects 2, but not 1" in refusal(tmp_path / "set", tmp_path / "again")
