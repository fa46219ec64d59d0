"""Other ways to get the same clip. Each library is tried in several, and its best one counts."""

from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import av
import numpy as np
import torch
from torch.nn.functional import interpolate

import wdsvid
from tools.benchmark_inputs import Source

Contender = Callable[[list[int]], torch.Tensor]


class Clip(NamedTuple):
    frames: int
    stride: int
    height: int
    width: int

    def spread_over(self, source: Source, count: int) -> list[list[int]]:
        """Each starts at another step of the stride, so that no pattern of B-frames is lucky."""
        span = (self.frames - 1) * self.stride + 1
        evenly = np.linspace(0, source.frames - span, count).astype(int).tolist()
        starts = [max(start - (start - n) % self.stride, 0) for n, start in enumerate(evenly)]
        return [list(range(start, start + span, self.stride)) for start in starts]

    def cover(self, source: Source) -> tuple[int, int]:
        """The height and width to scale to, before the middle is cut out."""
        return (
            max(self.height, source.height * self.width // source.width),
            max(self.width, source.width * self.height // source.height),
        )

    def kept(self, source: Source) -> tuple[int, int]:
        """The height and width to cut out of the middle, if that comes before scaling."""
        height, width = self.cover(source)
        return round(self.height * source.height / height), round(self.width * source.width / width)

    def middle(self, frames: Any, size: tuple[int, int] | None = None) -> Any:
        height, width = size or (self.height, self.width)
        top, left = round((frames.shape[-2] - height) / 2), round((frames.shape[-1] - width) / 2)
        return frames[..., top : top + height, left : left + width]


GENERATION, RECOGNITION = Clip(49, 3, 480, 720), Clip(16, 4, 224, 224)


@cache
def libraries() -> tuple[Any, Any, Any]:
    # In this order: decord's own FFmpeg must not be the one that the others find.
    import torchcodec  # noqa: I001
    import spdl.io

    spdl.io.decode_config()
    import decord

    return torchcodec, decord, spdl.io


def reference(source: Source, clip: Clip, indices: list[int]) -> torch.Tensor:
    """A sequential full-size decode, resized with antialiasing."""
    frames = []
    with av.open(str(source.video)) as container:
        for number, frame in enumerate(islice(container.decode(video=0), indices[-1] + 1)):
            if number in indices:
                pixels = torch.from_numpy(frame.to_ndarray(format="rgb24", threads=1)).permute(
                    2, 0, 1
                )
                scaled = interpolate(
                    pixels[None].float(), clip.cover(source), mode="bilinear", antialias=True
                )
                frames.append(clip.middle(scaled).round().to(torch.uint8))
    return torch.cat(frames)


def needed_packets(source: Source) -> Callable[[list[int]], None]:
    """The floor: packets already in memory, unwanted non-reference ones skipped, no pixels out."""
    with av.open(str(source.video)) as container:
        context = container.streams.video[0].codec_context
        codec, extradata = context.name, context.extradata
        packets = [packet for packet in container.demux(video=0) if packet.size]
    shown_in = sorted(range(len(packets)), key=lambda number: packets[number].pts)

    def read(indices: list[int]) -> None:
        wanted = {shown_in[index] for index in indices}
        first = max(n for n in range(min(wanted) + 1) if packets[n].is_keyframe)
        decoder = av.CodecContext.create(codec, "r")
        decoder.extradata, decoder.thread_count = extradata, 1
        decoded = set()
        for number in range(first, max(wanted) + 1):
            decoder.skip_frame = "DEFAULT" if number in wanted else "NONREF"
            decoded.update(frame.pts for frame in decoder.decode(packets[number]))
        decoded.update(frame.pts for frame in decoder.decode(None))
        if not decoded.issuperset(packets[number].pts for number in wanted):
            raise SystemExit(f"{source.name}: the bare decoder lost a frame")

    return read


def torchcodec_ways(
    source: Source, clip: Clip
) -> dict[str, Callable[[bytes, list[int]], torch.Tensor]]:
    torchcodec = libraries()[0]
    size, kept = (clip.height, clip.width), clip.kept(source)

    def way(transforms: list, finish: Callable[[torch.Tensor], torch.Tensor]) -> Callable:
        return lambda data, indices: finish(
            open_torchcodec(data, transforms).get_frames_at(indices).data
        )

    def torch_resize(frames: torch.Tensor) -> torch.Tensor:
        return crop_and_resize(frames, source, clip)

    crop, resize = torchcodec.transforms.CenterCrop(kept), torchcodec.transforms.Resize
    ways = {
        "its crop and resize": way([crop, *[resize(size)] * (kept != size)], clip.middle),
        "full size, torch resize": way([], torch_resize),
    }
    if kept != size:
        ways["its resize"] = way([resize(clip.cover(source))], clip.middle)
        ways["its crop, torch resize"] = way([crop], torch_resize)
    return ways


def open_torchcodec(data: bytes, transforms: list) -> Any:
    options = {"seek_mode": "approximate", "num_ffmpeg_threads": 1}  # No scan at opening.
    return libraries()[0].decoders.VideoDecoder(data, transforms=transforms, **options)


def crop_and_resize(frames: torch.Tensor, source: Source, clip: Clip) -> torch.Tensor:
    frames, size = clip.middle(frames, clip.kept(source)), (clip.height, clip.width)
    return (
        frames
        if frames.shape[2:] == size
        else interpolate(frames, size, mode="bilinear", antialias=True)
    )


def decord_frames(source: Source, indices: list[int], **options: int) -> torch.Tensor:
    decord = libraries()[1]
    with decord.bridge.use_torch():  # No copy on the way out.
        reader = decord.VideoReader(str(source.video), **{"num_threads": 1} | options)
        frames = reader.get_batch(indices)
    return frames.permute(0, 3, 1, 2)


def untuned_decord(source: Source, clip: Clip) -> Contender:
    """With its own resize and its default threads, which cost CPU time."""
    height, width = clip.cover(source)
    return lambda indices: clip.middle(
        decord_frames(source, indices, height=height, width=width, num_threads=0)
    )


def peers(source: Source, clip: Clip) -> dict[str, Contender]:
    spdl, data = libraries()[2], source.video.read_bytes()
    (height, width), (kept_height, kept_width) = clip.cover(source), clip.kept(source)
    fps = wdsvid.Dataset(source.shards)[0]["video"].fps
    config = spdl.decode_config(decoder_options={"threads": "1"})
    filters = f"crop={kept_width}:{kept_height}:exact=1,scale={clip.width}:{clip.height}"
    filters += ":flags=bilinear,format=pix_fmts=rgb24"

    def spdl_sampled(indices: list[int]) -> torch.Tensor:
        frames = spdl.sample_decode_video(
            spdl.demux_video(data), indices, decode_config=config, filter_desc=filters
        )
        return spdl.to_torch(spdl.convert_frames(frames)).permute(0, 3, 1, 2)

    def spdl_window(indices: list[int]) -> torch.Tensor:
        first, last = (indices[0] - 0.4) / fps, (indices[-1] + 0.4) / fps
        chosen = (
            f"trim=start={max(first, 0)}:end={last},select='not(mod(n,{clip.stride}))',{filters}"
        )
        packets = spdl.demux_video(data, timestamp=(max(first, 0), last))
        frames = spdl.decode_packets(packets, decode_config=config, filter_desc=chosen)
        return spdl.to_torch(spdl.convert_frames(frames)).permute(0, 3, 1, 2)

    return {
        **{
            f"torchcodec, {name}": partial(way, data)
            for name, way in torchcodec_ways(source, clip).items()
        },
        "decord, its resize": lambda indices: clip.middle(
            decord_frames(source, indices, height=height, width=width)
        ),
        "decord, full size, torch resize": lambda indices: crop_and_resize(
            decord_frames(source, indices), source, clip
        ),
        "SPDL, sampled frames": spdl_sampled,
        "SPDL, a window and a filter": spdl_window,
    }
