"""Packing against decoding everything once; two workers against one; planning; memory."""

import subprocess
import sys
import tempfile
from collections import deque
from pathlib import Path
from statistics import median

import av
from PIL import Image

import wdsvid
from tools.benchmark_inputs import prepare_sources
from tools.benchmark_remote import long_video
from tools.measuring import Report, seconds_of, take_turns

ROWS = 1_000_000
MOST_GROWTH_MB = 100  # For an hour of video, beyond what its sidecar takes.
PLANNING = """
import tempfile, time
from fractions import Fraction
from wdsvid.packing.existing import Existing
from wdsvid.packing.plan import Plan
from wdsvid.packing.settings import Settings
from wdsvid.sources.finding import find_inputs
from wdsvid.sources.record import Options
settings = Settings(10**9, True, 0, Fraction(25), None)
plan = Plan(find_inputs(sys.argv[1], Options()), settings, Existing(), tempfile.TemporaryFile())
assert plan.records == int(sys.argv[2]) and not plan.refusals
"""
READING = """
import csv, itertools, os
os.chdir(os.path.dirname(sys.argv[1]))
for row in itertools.islice(csv.reader(open(sys.argv[1])), 1, None):
    os.stat(row[0])
"""
DECODING = """
import av, collections
container = av.open(sys.argv[1])
container.streams.video[0].thread_count = 1
collections.deque(container.decode(), maxlen=0)
"""
PACKING = """
import tempfile, wdsvid
with tempfile.TemporaryDirectory() as out:
    wdsvid.pack(sys.argv[1], out, transcode="transcode" in sys.argv, strict=True, quiet=True)
"""
SIDECAR = """
import json
if sys.argv[1:]:
    json.load(open(sys.argv[1]))
"""
PEAK = """
own = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_megabytes(program: str, *arguments: object) -> tuple[float, float]:
    """Of a fresh process, and of its largest worker."""
    command = [sys.executable, "-c", f"import resource, sys\n{program}{PEAK}", *map(str, arguments)]
    own, worker = map(int, subprocess.check_output(command).split())
    return own * 1024 / 1e6, worker * 1024 / 1e6


def decode_once(videos: list[Path], masks: list[Path]) -> None:
    for video in videos:
        with av.open(str(video)) as container:
            container.streams.video[0].thread_count = 1
            deque(container.decode(), maxlen=0)
    for mask in masks:
        with Image.open(mask) as image:
            image.load()


def packing_seconds(sources: object, workers: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        return seconds_of(
            lambda: wdsvid.pack(sources, out, workers=workers, strict=True, quiet=True)
        )


def cost(
    name: str, sources: object, videos: list[Path], masks: list[Path], rounds: int, report: Report
) -> None:
    contenders = {
        "pack": lambda _: packing_seconds(sources, 1),
        "decode once": lambda _: seconds_of(lambda: decode_once(videos, masks)),
    }
    report.section(f"Packing {name}", "seconds", take_turns(contenders, range(rounds)))
    report.ratio("pack", "decode once", highest=1.25)


def remuxed(video: Path, sound: Path, path: Path) -> Path:
    with av.open(str(video)) as one, av.open(str(sound)) as other, av.open(str(path), "w") as out:
        sources = one.streams.video[0], other.streams.audio[0]
        streams = {source: out.add_stream_from_template(source) for source in sources}
        for source, stream in streams.items():
            for packet in source.container.demux(source):
                if packet.size:
                    packet.stream = stream
                    out.mux(packet)
    return path


def write_manifest(folder: Path, words: int) -> Path:
    """Every row's file exists."""
    if not folder.exists():
        (folder / "0").mkdir(parents=True)
        for number in range(1000):
            (folder / f"0/{number}.mp4").write_bytes(bytes(100))
            if number:
                (folder / str(number)).symlink_to("0")
    if not (path := folder / f"{words}-words.csv").exists():
        with path.open("w") as file:
            file.write("video,caption,score,frames,fps\n")
            file.writelines(
                f'{n // 1000}/{n % 1000}.mp4,"{n}, {"word " * words}",5.1,{n},25\n'
                for n in range(ROWS)
            )
    return path


def planning(manifest: Path, rounds: int, report: Report) -> None:
    peaks: list[float] = []

    def plan() -> None:
        peaks.extend(peak_megabytes(PLANNING, manifest, ROWS))

    contenders = {
        "plan": lambda _: seconds_of(plan),
        "csv and stat alone": lambda _: seconds_of(lambda: peak_megabytes(READING, manifest)),
    }
    times = take_turns(contenders, range(min(rounds, 3)))
    report.section(f"A million rows, {manifest.stem}", "seconds", times)
    report.ratio("plan", "csv and stat alone")
    report.value(f"seconds to plan {manifest.stem}", median(times["plan"]), highest=30)
    report.value(f"MB to plan {manifest.stem}", max(peaks), highest=1000)


def memory(data: Path, work: Path, report: Report) -> None:
    peaks = {}
    for minutes in (1, 10, 60):
        folder = Path(str(long_video(data, work, minutes)).removesuffix("-shards"))
        with tempfile.TemporaryDirectory() as scratch:
            (alone := Path(scratch, "long.mp4")).symlink_to(folder / "long.mp4")
            cases = {
                "to decode": (DECODING, alone),
                "for an MP4": (PACKING, alone),
                "for Matroska": (PACKING, remuxed(alone, alone, alone.with_suffix(".mkv"))),
                "with annotations": (PACKING, folder),
                "to transcode": (PACKING, folder, "transcode"),
            }
            for name, command in cases.items():
                own, worker = peak_megabytes(*command)
                peaks[name, minutes] = worker or own
                report.value(f"MB {name}, {minutes} minutes", worker or own)
                if worker:
                    report.value(f"MB in its parent {name}, {minutes} minutes", own)
    sidecar = peak_megabytes(SIDECAR, folder / "long.json")[0] - peak_megabytes(SIDECAR)[0]
    report.value("MB that json takes for an hour's sidecar", sidecar)
    for name in cases:
        growth = peaks[name, 60] - peaks[name, 1]
        most = MOST_GROWTH_MB + sidecar * (name in ("with annotations", "to transcode"))
        report.value(f"MB more {name}, at an hour than at a minute", growth, highest=round(most))


def run(data: Path, work: Path, rounds: int, report: Report) -> None:
    sources = prepare_sources(data, work)
    for source in sources[:2]:
        cost(
            f"{source.name} with masks",
            source.inputs,
            [source.video],
            list(source.inputs.rglob("*.png")),
            rounds,
            report,
        )
    videos = [source.video for source in sources] + sorted((data / "footage").glob("*.mp4"))
    cost("MP4s alone", [{"video": path} for path in videos], videos, [], rounds, report)
    matroska = remuxed(sources[1].video, data / "footage/talk_1080p_hevc.mp4", work / "720p.mkv")
    for count in (1, 5):
        copies = [{"video": matroska, "source": str(n)} for n in range(count)]
        cost(f"{count} Matroska with sound", copies, [matroska] * count, [], rounds, report)

    copies = [{"video": sources[1].video, "source": str(n)} for n in range(8)]
    contenders = {
        name: lambda _, n=n: packing_seconds(copies, n) for name, n in (("one", 1), ("two", 2))
    }
    report.section("Packing by workers", "seconds", take_turns(contenders, range(rounds)))
    report.ratio("one", "two", 1.7)

    for words in (15, 120):  # About as in Panda-70M's captions, and in OpenVid's.
        planning(write_manifest(work / "manifest", words), rounds, report)

    print("\nStarting up, and the memory of packing")
    command = [sys.executable, "-m", "wdsvid", "--help"]
    starts = [seconds_of(lambda: subprocess.run(command, capture_output=True)) for _ in range(5)]
    report.value("seconds for --help", sorted(starts)[2], highest=0.3)
    memory(data, work, report)
