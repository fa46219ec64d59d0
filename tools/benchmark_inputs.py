"""The benchmarks' videos: the ConsisID one, and 720p and 1080p H.264 made from real footage."""

import json
import tarfile
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image

import wdsvid
from wdsvid.media.write.encode import write_mp4

FRAMES = 244  # As many as the ConsisID video, whose annotations the others borrow.


@dataclass(frozen=True)
class Source:
    name: str
    video: Path
    shards: Path
    frames: int
    width: int
    height: int
    inputs: Path  # What is packed.
    masks: str  # The person's mask files, with a place for the frame number.


def prepare_sources(data: Path, work: Path) -> list[Source]:
    original = next((data / "consisid").glob("*/videos/*.mp4"))
    masks = next((data / "consisid").glob("*/track_masks_data/*/tracking_mask_results"))
    first = _packed("ConsisID", original, data / "consisid", work / "consisid-shards", "")
    track = next(iter(wdsvid.Dataset(first.shards)[0]["tracks"].values()))
    sources = [
        replace(first, masks=f"{masks}/{track['person'].object_id}/annotated_frame_{{:05d}}.png")
    ]
    for name, footage in (("720p", "bunny_720p_h264.mp4"), ("1080p", "talk_1080p_hevc.mp4")):
        video = work / name / f"{name}.mp4"
        if not video.with_suffix(".json").exists():
            video.parent.mkdir(parents=True, exist_ok=True)
            size = _encode(data / "footage" / footage, video)
            _annotate(video, track, (sources[0].width, sources[0].height), size)
        masks = f"{video.parent}/person_{{}}.png"
        sources.append(_packed(name, video, video.parent, work / f"{name}-shards", masks))
    return sources


def talking_heads(data: Path, work: Path) -> list[Source]:
    """At 256x256, as lip-sync models are trained; that repeated to a minute; and as it is."""
    original, small = data / "footage/talk_1080p_hevc.mp4", work / "face/face.mp4"
    if not (minute := small.with_stem("minute")).exists():
        small.parent.mkdir(parents=True, exist_ok=True)
        video = wdsvid.Video(original)
        faces = [
            np.asarray(Image.fromarray(frame[200:1224, 28:1052]).resize((256, 256)))
            for frame in video
        ]
        for path, repeats in ((small, 1), (minute, 6)):
            sound = np.tile(video.audio(44100)[0], repeats)
            write_mp4(path, faces * repeats, (256, 256), 25, sound, 44100)
    named = {
        "Talking head, 256x256": small,
        "Talking head, 256x256, a minute": minute,
        "Talking head, 1080p HEVC": original,
    }
    return [
        _packed(name, path, path, work / f"{path.stem}-shards", "") for name, path in named.items()
    ]


def small_video(data: Path, work: Path) -> Source:
    """The size at which recognition datasets are usually kept, with square pixels."""
    video = work / "small/small.mp4"
    if not video.exists():
        video.parent.mkdir(parents=True)
        _encode(data / "recognition/test.mp4", video)
    return _packed("340x256", video, video, work / "small-shards", "")


def _packed(name: str, video: Path, source: Path, shards: Path, masks: str) -> Source:
    if not (shards / "wdsvid.json").exists():
        wdsvid.pack(source, shards, strict=True, quiet=True)
    packed = wdsvid.Dataset(shards)[0]["video"]
    return Source(name, video, shards, len(packed), packed.width, packed.height, source, masks)


def transcoded(source: Source, **options: object) -> Source:
    """The source re-encoded at the smallest size that covers 720x480, and its MP4 as a file."""
    name = "-".join([source.name, "transcoded", *map(str, options.values())])
    shards, scale = source.shards.with_name(name), max(720 / source.width, 480 / source.height)
    if not (shards / "wdsvid.json").exists():
        side = round(scale * min(source.width, source.height))
        wdsvid.pack(source.shards, shards, transcode=True, short_side=side, quiet=True, **options)
    with tarfile.open(shards / "shard-000000.tar") as tar:
        (video := shards / "video.bin").write_bytes(tar.extractfile(tar.getmembers()[-1]).read())
    return _packed(source.name, video, source.inputs, shards, source.masks)


def _encode(footage: Path, video: Path) -> tuple[int, int]:
    """Encode with x264's defaults. Footage that is too short plays forwards, then backwards."""
    with av.open(str(footage)) as container:
        frames = list(container.decode(video=0))
    with av.open(str(video), "w") as out:
        stream = out.add_stream("libx264", 25)
        stream.width, stream.height = frames[0].width, frames[0].height
        stream.codec_context.thread_type = "FRAME"  # As the ffmpeg command does; no slices.
        for number, frame in enumerate((frames + frames[-2::-1])[:FRAMES]):
            frame.pts, frame.time_base = number, Fraction(1, 25)
            frame.pict_type = av.video.frame.PictureType.NONE
            out.mux(stream.encode(frame))
        out.mux(stream.encode(None))
    return frames[0].width, frames[0].height


def _annotate(video: Path, track: dict, old: tuple[int, int], new: tuple[int, int]) -> None:
    """Put the ConsisID person's boxes and masks in the middle of the frame, scaled to fit it."""
    scale = min(new[0] / old[0], new[1] / old[1])
    size = round(old[0] * scale), round(old[1] * scale)
    corner = (new[0] - size[0]) // 2, (new[1] - size[1]) // 2
    entries = []
    for name, part in track.items():
        for frame in range(FRAMES):
            canvas = Image.new("1", new)
            mask = Image.fromarray(part.masks([frame])[0] * 255).resize(size)
            canvas.paste(mask.convert("1", dither=Image.Dither.NONE), corner)
            pixels = (
                np.asarray(canvas).astype(np.uint16) * part.object_id
            )  # As ConsisID saves them.
            Image.fromarray(pixels).save(video.parent / f"{name}_{frame}.png")
        boxes = (part.boxes() * scale + corner * 2).tolist()
        entries.append(
            {
                "id": 1,
                "part": name,
                "boxes": [{"frame": frame, "box": box} for frame, box in enumerate(boxes)],
                "masks": {frame: f"{name}_{frame}.png" for frame in range(FRAMES)},
            }
        )
    video.with_suffix(".json").write_text(json.dumps({"tracks": entries}))
