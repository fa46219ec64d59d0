"""Generated inputs whose content is known without decoding them."""

import io
import json
import wave
from dataclasses import dataclass, field
from fractions import Fraction

import av
import lmdb
import numpy as np
import pyarrow as pa
from av.video.reformatter import VideoReformatter
from PIL import Image

import wdsvid
from tests.make_hard_videos import paint

WIDTH, HEIGHT = 192, 128
FACE_COLOURS = {1: (220, 40, 40), 2: (40, 200, 40)}


def write_video(path, frames, codec="libx264", pix_fmt="yuv420p", options=None, prepare=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if options is None:
        options = {"crf": "12", "preset": "veryfast", "g": "12"} if codec == "libx264" else {}
    reformatter = VideoReformatter()
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options=options)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt, stream.codec_context.thread_count = pix_fmt, 1
        more_packets = (prepare(container, stream) if prepare else None) or []
        container.mux(more_packets)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame = reformatter.reformat(frame, format=pix_fmt, threads=1)
            frame.pts, frame.time_base = number, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def write_numbered(path, count, size=(80, 48), **options):
    return write_video(path, [paint(n % 256, size, (40, 200, 70)) for n in range(count)], **options)


def jpeg(pixels, quality=95):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return file.getvalue()


def numbered_jpegs(count, size=(80, 48)):
    return [jpeg(paint(n % 256, size, (40, 200, 70))) for n in range(count)]


def flow_jpegs(count, size=(80, 48)):
    """x and y in turn. Frame n's x is n on the left and 200 on the right; its y is 250 - n."""
    images = []
    for n in range(count):
        x = np.full(size[::-1], 200, np.uint8)
        x[:, : size[0] // 2] = n
        images += [jpeg(x, 100), jpeg(np.full_like(x, 250 - n), 100)]
    return images


def write_images(folder, images, template="{:05d}.jpg", first=1):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images, first):
        (folder / template.format(number)).write_bytes(image)


def write_flow(folder, count, size=(80, 48)):
    images = flow_jpegs(count, size)
    write_images(folder, images[::2], "x_{:05d}.jpg")
    write_images(folder, images[1::2], "y_{:05d}.jpg")


def write_wav(path, samples, rate):
    """`samples` are 16-bit, as (samples,) or (samples, channels)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.asarray(samples).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1] if samples.ndim > 1 else 1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return path


def legacy_arrow(value):
    """What `pyarrow.serialize` wrote. A test compares it with pyarrow 11's own output."""

    def union(items):
        kinds = list(dict.fromkeys(map(type, items)))
        children = [pa.nulls(0)]
        for kind in kinds:
            its = [item for item in items if type(item) is kind]
            lists = kind is list and pa.ListArray.from_arrays([0, len(its[0])], union(its[0]))
            children.append(lists or pa.array(its))
        types = [kinds.index(type(item)) + 1 for item in items]
        offsets = [types[:n].count(kind) for n, kind in enumerate(types)]
        names = ["0", *({int: "2", bytes: "4", list: "10"}[kind] for kind in kinds)]
        return pa.UnionArray.from_dense(
            pa.array(types, "int8"), pa.array(offsets, "int32"), children, names
        )

    batch, sink = pa.record_batch([union([value])], ["list"]), io.BytesIO()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(16) + sink.getvalue()


def write_lmdb(path, records, subdir=False):
    """`records` has each name's list, or its raw bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    values = {**records, "__keys__": [name.encode() for name in records], "__len__": len(records)}
    with (
        lmdb.open(str(path), subdir=subdir, lock=False) as opened,
        opened.begin(write=True) as writing,
    ):
        for name, value in values.items():
            writing.put(name.encode(), value if isinstance(value, bytes) else legacy_arrow(value))
    return path


def pack_one(folder, tracks, frames=20, size=(80, 48), **fields):
    """Pack a numbered video with these tracks in its JSON, and return the sample."""
    write_numbered(folder / "in" / "v.mp4", frames, size)
    (folder / "in" / "v.json").write_text(json.dumps({"tracks": tracks, **fields}))
    wdsvid.pack(folder / "in", folder / "out", strict=True, quiet=True)
    return wdsvid.Dataset(folder / "out")[0]


def refusal(source, out):
    """Pack an input that is to be refused, and return the cause."""
    try:
        wdsvid.pack(source, out, quiet=True)
    except wdsvid.Error:
        (refused,) = json.loads((out / "wdsvid-report.json").read_text())["refused"]
        return refused["cause"]
    raise AssertionError(f"{source} was packed")


@dataclass
class Person:
    """Person 1 walks in the left half and person 2 in the right. None means every frame."""

    id: int
    valid: list[int] | None = None
    face_boxes: list[int] | None = None
    head_boxes: list[int] | None = None
    confident: list[int] | None = None
    control: int = 7
    parts: tuple[str, ...] = ("face", "head")
    top: int = 40

    def box(self, part, frame):
        x, y = 96 * (self.id - 1) + 10 + 2 * abs(frame % 40 - 20), self.top + 2 * (frame % 7)
        return (x + 6, y + 10, x + 26, y + 34) if part == "face" else (x, y, x + 32, y + 38)

    def object_id(self, part):
        """As in real data, person 2's id is the object id of person 1's head."""
        return 3 * (self.id - 1) + 1 + ("face", "head").index(part)


@dataclass
class Scene:
    frames: int
    people: list[Person]
    entry: dict = field(default_factory=lambda: {"cap": "People walk."})

    def picture(self, frame):
        pixels = np.full((HEIGHT, WIDTH, 3), 60 + frame % 100, np.uint8)
        for person in self.people:
            for part, colour in (("head", (30, 30, 200)), ("face", FACE_COLOURS[person.id])):
                x1, y1, x2, y2 = person.box(part, frame)
                pixels[y1:y2, x1:x2] = colour
        return pixels


def write_consisid(base, named_scenes):
    captions = []
    for stem, scene in named_scenes.items():
        write_video(base / "videos" / f"{stem}.mp4", [*map(scene.picture, range(scene.frames))])
        captions.append({"path": f"elsewhere/{stem}.mp4", "fps": 25.0, **scene.entry})
        if scene.people:
            _write_annotations(base, stem, scene)
    _write_json(base / "captions" / "captions.json", captions)
    return base


def _write_annotations(base, stem, scene):
    folder, every = base / "track_masks_data" / stem, list(range(scene.frames))
    boxes = {frame: {} for frame in every}
    objects, valid, controls = {}, {}, {}
    for person in scene.people:
        objects[person.id] = {part: person.object_id(part) for part in person.parts}
        valid[person.id] = dict.fromkeys(
            person.parts, every if person.valid is None else person.valid
        )
        controls[person.id] = {part: person.control + (part == "face") for part in person.parts}
        for part in person.parts:
            boxed = getattr(person, f"{part}_boxes")
            masks = folder / "tracking_mask_results" / str(person.object_id(part))
            masks.mkdir(parents=True)
            for frame in every:
                x1, y1, x2, y2 = person.box(part, frame)
                mask = np.zeros((HEIGHT, WIDTH), np.uint16)
                mask[y1:y2, x1:x2] = person.object_id(part) * (frame in valid[person.id][part])
                Image.fromarray(mask).save(
                    masks / f"annotated_frame_{frame:05d}.png", compress_level=1
                )
                if boxed is None or frame in boxed:
                    is_confident = person.confident is None or frame in person.confident
                    boxes[frame].setdefault(part, []).append(
                        {
                            "confidence": 0.97 if is_confident else 0.8,
                            "box": {
                                "x1": x1 + 0.25,
                                "y1": y1 + 0.25,
                                "x2": x2 + 0.25,
                                "y2": y2 + 0.25,
                            },
                            "new_track_id": person.id,
                        }
                    )
    _write_json(base / "refine_bbox_jsons" / f"{stem}.json", boxes)
    _write_json(folder / "corresponding_data.json", objects)
    _write_json(folder / "valid_frame.json", valid)
    _write_json(folder / "control_sam2_frame.json", controls)


def _write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
