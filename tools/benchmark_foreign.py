"""Other programs' tars: indexing against packing them, and loading from each result."""

import contextlib
import io
import resource
import shutil
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
import webdataset

import wdsvid
from tests.http_server import serving
from tools.benchmark_pipelines import rate_of
from tools.measuring import Report, seconds_of, take_turns
from wdsvid import stages
from wdsvid.packing.indexing.run import index

VIDEOS, WORKERS, DELAY = 16, 2, 0.05
PIPELINE = [stages.SampleClip(16, stride=2), stages.Resize(224, 224), stages.Decode()]


def ten_seconds(footage: Path) -> bytes:
    """360p at 2 Mbit/s, with sound, and a keyframe every two seconds."""
    with av.open(str(footage)) as source:
        frames = [one.reformat(640, 360) for one in source.decode(video=0)]
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, (1, 480_000)).astype(np.float32)
    with av.open(file := io.BytesIO(), "w", format="mp4") as out:
        video = out.add_stream("libx264", 25, options={"g": "50", "preset": "veryfast"})
        video.width, video.height, video.bit_rate = 640, 360, 2_000_000
        audio = out.add_stream("aac", 48000, layout="mono")
        for number, frame in enumerate(islice(cycle(frames), 250)):
            fresh = av.VideoFrame.from_ndarray(frame.to_ndarray(), format="yuv420p")
            fresh.pts = number
            out.mux(video.encode(fresh))
        sound = av.AudioFrame.from_ndarray(noise, "fltp", "mono")
        sound.sample_rate, sound.pts = 48000, 0
        out.mux([*video.encode(), *audio.encode(sound), *audio.encode()])
    return file.getvalue()


def write_tars(data: Path, folder: Path) -> Path:
    if not folder.exists():
        video = ten_seconds(data / "footage/bunny_720p_h264.mp4")
        folder.mkdir(parents=True)
        with webdataset.ShardWriter(f"{folder}/%05d.tar", VIDEOS // 2, verbose=0) as writer:
            for n in range(VIDEOS):
                texts = {"txt": "A rabbit wakes.", "json": {"score": n}, "cls": n}
                writer.write({"__key__": f"{n:06d}", "mp4": video, "npy": np.ones(768), **texts})
    return folder


def cpu_seconds() -> float:
    kinds = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return sum(sum(resource.getrusage(kind)[:2]) for kind in kinds)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def making(tars: Path, packed: Path, indexed: Path, rounds: int, report: Report) -> None:
    used: dict[str, list[float]] = {"index": [], "pack": []}

    def timed(name: str, out: Path, work: Callable[[], object]) -> Callable[[int], float]:
        def seconds(_: int) -> float:
            shutil.rmtree(out, ignore_errors=True)
            before = cpu_seconds()
            with contextlib.redirect_stdout(io.StringIO()):
                taken = seconds_of(work)
            used[name].append(cpu_seconds() - before)
            return taken

        return seconds

    options = {"workers": WORKERS, "strict": True}
    fields = {"npy": ".npy"}
    contenders = {
        "index": timed("index", indexed, lambda: index(str(tars), str(indexed), **options)),
        "pack": timed("pack", packed, lambda: wdsvid.pack(tars, packed, fields=fields, **options)),
    }
    title = f"{VIDEOS} videos of ten seconds in foreign tars"
    report.section(title, "seconds", take_turns(contenders, range(rounds)))
    report.ratio("index", "pack", highest=1)
    report.section(f"{title}, by all processes", "CPU seconds", used)
    report.ratio("index", "pack", highest=1)
    report.value("Percent added by indexing", 100 * size_of(indexed) / size_of(tars), highest=2)


def loading(title: str, places: dict[str, object], rounds: int, report: Report) -> None:
    def rate(place: object) -> Callable[[int], float]:
        options = {"num_workers": WORKERS}
        return rate_of(lambda count: wdsvid.Loader(place, PIPELINE, 1, epoch_size=count, **options))

    rates = take_turns({name: rate(one) for name, one in places.items()}, range(rounds))
    report.section(title, "samples a second", rates)
    report.ratio("indexed", "packed", 0.95)


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    work /= "foreign"
    tars, packed, indexed = write_tars(data, work / "tars"), work / "packed", work / "indexed"
    making(tars, packed, indexed, rounds, report)
    loading("16 frames from foreign tars", {"indexed": indexed, "packed": packed}, rounds, report)
    shutil.rmtree(served := work / "served", ignore_errors=True)
    with contextlib.redirect_stdout(io.StringIO()):
        index(str(shutil.copytree(tars, served)), workers=WORKERS)
    with serving(work) as server:
        server.delay = DELAY
        places = {"indexed": f"{server.url}/served", "packed": f"{server.url}/packed"}
        loading("16 frames from foreign tars, at 50 ms a request", places, rounds, report)
