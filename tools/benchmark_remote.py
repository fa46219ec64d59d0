"""What a clip fetches from a long video, and what a slow server on loopback costs."""

import json
from collections import deque
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image, ImageDraw

import wdsvid
from tests.http_server import serving
from tools.benchmark_inputs import prepare_sources
from tools.measuring import Report, seconds_of, take_turns
from wdsvid import stages
from wdsvid.media.write.encode import write_mp4

FPS, SIZE = 25, (320, 180)
DELAY = 0.05


def write_long_video(data: Path, folder: Path, minutes: int) -> None:
    """Real footage, to and fro, with sound, and a face and a head in every frame."""
    with av.open(str(data / "footage/bunny_720p_h264.mp4")) as container:
        frames = [
            f.to_ndarray(width=SIZE[0], height=SIZE[1], format="rgb24")
            for f in container.decode(video=0)
        ]
    count, random = FPS * 60 * minutes, np.random.default_rng(0)
    sound = random.normal(0, 0.05, 16000 * 60 * minutes).astype(np.float32)
    # x264's default puts keyframes at most 250 frames apart.
    write_mp4(folder / "long.mp4", islice(cycle(frames + frames[-2:0:-1]), count), SIZE, FPS, sound)
    tracks = []
    for part, radius in (("face", 20), ("head", 30)):
        boxes = [
            (x - radius, 70 - radius + x % 9, x + radius + x % 5, 90 + radius)
            for x in range(40, 280)
        ]
        for number, box in enumerate(boxes):
            mask = Image.new("1", SIZE)
            ImageDraw.Draw(mask).ellipse(box, 1)
            mask.save(folder / f"{part}{number}.png")
        tracks.append(
            {
                "id": 1,
                "part": part,
                "boxes": [
                    {
                        "frame": n,
                        "box": list(boxes[n % 240] + random.random(4)),
                        "confidence": random.random(),
                    }
                    for n in range(count)
                ],
                "masks": {n: f"{part}{n % 240}.png" for n in range(count)},
            }
        )
    (folder / "long.json").write_text(json.dumps({"tracks": tracks}))


def long_video(data: Path, work: Path, minutes: int) -> Path:
    """Return its shards. Its files are in the folder of that name without `-shards`."""
    folder, shards = work / f"{minutes}-minutes", work / f"{minutes}-minutes-shards"
    if not (shards / "wdsvid.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_long_video(data, folder, minutes)
        wdsvid.pack(folder, shards, strict=True, quiet=True)
    return shards


def latency_cost(
    name: str, shards: Path, pipeline: list, clips: int, rounds: int, report: Report
) -> None:
    def rate(location: object) -> Callable[[int], float]:
        """Over a whole epoch, with the worker's start and the first clip's wait."""
        loader = wdsvid.Loader(
            location, pipeline, epoch_size=clips, num_workers=1, persistent_workers=False
        )
        return lambda _: clips / seconds_of(lambda: deque(loader, maxlen=0))

    with serving(shards) as slow, serving(shards) as prompt:
        slow.delay = DELAY
        places = {"disk": shards, "no delay": prompt.url, "50 ms a request": slow.url}
        rates = take_turns({one: rate(place) for one, place in places.items()}, range(rounds))
    report.section(name, "clips a second", rates)
    report.ratio("no delay", "disk")
    report.ratio("50 ms a request", "disk", 0.85)


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    shards, (real, large, _) = long_video(data, work, 10), prepare_sources(data, work)
    short = [stages.PickTrack(), stages.SampleClip(2 * FPS), stages.Decode()]
    with serving(shards) as server:
        served = sum(1 for _ in wdsvid.Loader(server.url, short, epoch_size=200))
    size = (shards / "shard-000000.tar").stat().st_size
    print(f"\nA 2 s clip with masks, from a sample of {size / 1e6:.1f} MB")
    report.value("requests", len(server.requests) / served)
    report.value("per cent of its bytes", 100 * server.sent() / served / size, highest=3)
    identity = wdsvid.presets.identity(
        width=720, is_train_face=True, crop="subject", dtype=torch.uint8
    )
    turns = 2 * rounds  # One turn's ratio varies by a tenth or more.
    latency_cost("identity on the ConsisID video", real.shards, identity, 40, turns, report)
    latency_cost("2 s clips at 720p", large.shards, short, 40, turns, report)
    latency_cost("2 s clips of a long video at 320x180", shards, short, 200, turns, report)
