"""Where each person is valid and has boxes, as runs of frames. Indexes store this."""

import json
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from wdsvid.annotations.tracks import Part, Presence, Tracks, consecutive_runs

Runs = list[tuple[int, int]]  # Starts and stops, sorted and apart.


class Coverage(NamedTuple):
    valid: Runs
    boxed: Runs
    has_masks: bool


Person = dict[str, Coverage]


def coverage_text(tracks: Tracks) -> str:
    def of(part: Part) -> list[object]:
        boxed = np.unique(part.detections()["frame"]).astype(np.int64)
        return [consecutive_runs(part.valid_frames), consecutive_runs(boxed), part.has_masks]

    people = [{name: of(part) for name, part in track.items()} for track in tracks.values()]
    return json.dumps(people, separators=(",", ":"))


def people_in(text: str) -> list[Person]:
    return [{name: Coverage(*one[:3]) for name, one in its.items()} for its in json.loads(text)]


def presence_of(person: Person) -> Presence:
    return Presence(*(frozenset(name for name in person if person[name][n]) for n in range(3)))


def union(many: Iterable[Runs]) -> Runs:
    merged: Runs = []
    for start, stop in sorted(chain(*many)):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


def intersection(a: Runs, b: Runs) -> Runs:
    shared, i, j = [], 0, 0
    while i < len(a) and j < len(b):
        start, stop = max(a[i][0], b[j][0]), min(a[i][1], b[j][1])
        if start < stop:
            shared.append((start, stop))
        i, j = (i + 1, j) if a[i][1] < b[j][1] else (i, j + 1)
    return shared


def frame_count(runs: Runs) -> int:
    return sum(stop - start for start, stop in runs)


def nth_frame(runs: Runs, number: int) -> int:
    for start, stop in runs:
        if number < stop - start:
            return start + number
        number -= stop - start
    raise IndexError(number)


def longest_segment(runs: Runs, max_gap: int) -> Runs:
    """Split where neighbours differ by more than `max_gap`; take the earliest of the fullest."""
    if not max_gap:
        return [(start, start + 1) for start, _ in runs[:1]]
    segments: list[Runs] = []
    for run in runs:
        if not segments or run[0] - segments[-1][-1][1] >= max_gap:
            segments.append([])
        segments[-1].append(run)
    return max(segments, key=frame_count, default=[])
