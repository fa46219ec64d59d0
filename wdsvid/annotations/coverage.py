"""Where each object is valid, boxed and annotated, as runs of frames. Indexes store this.

`people_in(index.column("coverage")[row])` gives a `Person` for each of a sample's tracks, in their
order. Where an index lacks the column, `coverage_text(sample["tracks"])` gives the same text.
"""

import json
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from wdsvid.annotations.tracks import (
    Part,
    Presence,
    Tracks,
    consecutive_runs,
    given_annotated_frames,
)

Runs = list[tuple[int, int]]  # Starts and stops, sorted and apart.


class Coverage(NamedTuple):
    valid: Runs
    boxed: Runs
    has_masks: bool
    category: str | None = None
    annotated: Runs | None = None  # None is every frame.
    has_keypoints: bool = False


Person = dict[str, Coverage]


def coverage_text(tracks: Tracks) -> str:
    def of(part: Part) -> list[object]:
        boxed = np.unique(part.detections()["frame"]).astype(np.int64)
        first = [consecutive_runs(part.valid_frames), consecutive_runs(boxed), part.has_masks]
        annotated = given_annotated_frames(part)
        runs = None if annotated is None else consecutive_runs(annotated)
        more = [part.category, runs, part.has_keypoints]
        return [*first] if more == [None, None, False] else [*first, *more]

    people = [{name: of(part) for name, part in track.items()} for track in tracks.values()]
    return json.dumps(people, separators=(",", ":"))


def people_in(text: str) -> list[Person]:
    return [{name: Coverage(*one[:6]) for name, one in its.items()} for its in json.loads(text)]


def presence_of(person: Person) -> Presence:
    return Presence(*(frozenset(name for name in person if person[name][n]) for n in range(3)))


def category_of(person: Person) -> str | None:
    return next((part.category for part in person.values() if part.category), None)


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
