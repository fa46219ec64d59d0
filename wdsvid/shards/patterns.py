"""Naming a list of shards by one brace pattern."""

import os
import re
from collections.abc import Sequence
from itertools import groupby

from braceexpand import braceexpand

_NUMBERED = re.compile(r"(.*?)([0-9]*)([^0-9/]*)", re.S)


def pattern_of(locations: Sequence[str]) -> str | None:
    """What webdataset expands to just these. None if their names have its special characters."""
    common = os.path.commonprefix(list(locations))  # noqa: RUF071 - They may be URLs.
    folder = common[: common.rfind("/") + 1]
    parts = (_NUMBERED.fullmatch(one.removeprefix(folder)) for one in locations)
    series = groupby(filter(None, parts), lambda one: (one[1], one[3]))
    pattern = folder + _either(
        [f"{start}{_numbers([one[2] for one in its])}{end}" for (start, end), its in series]
    )
    try:
        return pattern if list(braceexpand(pattern)) == list(locations) else None
    except ValueError:  # The braces do not match.
        return None


def _numbers(numbers: list[str]) -> str:
    runs = groupby(enumerate(numbers), lambda one: (int(one[1] or 0) - one[0], len(one[1])))
    texts = ([text for _, text in run] for _, run in runs)
    return _either([f"{{{run[0]}..{run[-1]}}}" if run[1:] else run[0] for run in texts])


def _either(choices: list[str]) -> str:
    return choices[0] if len(choices) == 1 else f"{{{','.join(choices)}}}"
