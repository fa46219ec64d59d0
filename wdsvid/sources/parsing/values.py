"""The values that sources hold: captions, labels, times, boxes and metadata."""

import base64
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any
from uuid import UUID

from wdsvid.annotations.drafts import Detection
from wdsvid.errors import Error
from wdsvid.redaction import redacted
from wdsvid.shards.format.sample import OPEN_END, Label, Span

DEEPEST_NESTING = 100
LONGEST_CAPTION = 1_000_000
LONGEST_LABEL = 50_000  # Characters or items. Every label is in the index.
LONGEST_CATEGORY = 1000

_CLOCK = re.compile(
    r"(?:(?:(\d+) days?, )?(?:(\d+):)?(\d+):)?((?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d\d?)?)\s*s?"
)
_WHOLE_NUMBER = re.compile(r"\s*[+-]?\d{1,15}(\.0*)?\s*")
_NUMBERS = re.compile(r"[\s,;]*+(?:[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?(?:[\s,;]++|$))*+")


def too_deep() -> Error:
    return Error(f"its JSON is nested over the limit of {DEEPEST_NESTING} levels. Flatten it.")


def check_depth(values: Sequence[Any]) -> None:
    for _ in range(DEEPEST_NESTING):
        if not (nested := [one for one in values if isinstance(one, list | dict)]):
            return
        values = [v for one in nested for v in (one.values() if isinstance(one, dict) else one)]
    raise too_deep()


def check_length(what: str, length: int, limit: int) -> None:
    if length > limit:
        raise Error(f"{what} is {length:,} long, over the limit of {limit:,}. Shorten it.")


def as_meta(value: Any) -> Any:
    """As it is stored: with no password or signature in any URL."""
    return as_plain(value, redacted)


def as_plain(value: Any, clean: Callable[[str], str] = str, depth: int = 0) -> Any:
    """As JSON holds it."""
    if depth > DEEPEST_NESTING:
        raise too_deep()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {clean(str(key)): as_plain(item, clean, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(item, clean, depth + 1) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, str):
        return clean(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, date | time | timedelta | Decimal | Fraction | PurePath | UUID):
        return str(value)
    raise Error(f"its metadata holds a {type(value).__name__}, which JSON cannot. Convert it.")


def wrong(what: str, value: Any, expected: str) -> Error:
    shown = json.dumps(value, ensure_ascii=False, default=repr, skipkeys=True)
    shown = shown if len(shown) <= 80 else shown[:77] + "..."
    return Error(f"{what} is {shown}, which is not {expected}. Correct it.")


def as_object(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise wrong(what, value, "a JSON object")
    return value


def as_list(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise wrong(what, value, "a list")
    return value


def as_text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise wrong(what, value, "text")
    return value


def as_number(value: Any, what: str) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise wrong(what, value, "a number")
    return number


def as_integer(value: Any, what: str) -> int:
    number = as_number(value, what)
    if not number.is_integer() or abs(number) >= 2**53:
        raise wrong(what, value, "a whole number below 2^53")
    return int(number)


def pop_key(fields: dict[str, Any], key: str) -> Any:
    """Take out a key, in whatever letter case it has."""
    names = (name for name in fields if str(name).lower() == key)
    return fields.pop(key if key in fields else next(names, key), None)


def as_caption(value: Any, name: str, meta: dict[str, Any]) -> str:
    """Of several, the first is the caption and all go into `meta`."""
    if isinstance(value, list):
        meta[name], value = value, value[0] if value else None
    caption = "" if value is None else as_text(value, name)
    check_length("the caption", len(caption), LONGEST_CAPTION)
    if "\0" in caption:
        raise Error("the caption holds a NUL, so it is not text. Save it again, as UTF-8.")
    return caption


def is_only_numbers(text: str) -> bool:
    return bool(_NUMBERS.fullmatch(text))


def as_label(value: Any) -> Label:
    """A number that is written as text is still a number."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | list | tuple):
        check_length("the label", len(value), LONGEST_LABEL)
    if isinstance(value, list | tuple):
        return [as_integer(item, "an item of the label list") for item in value]
    if value is None or (isinstance(value, str) and not _WHOLE_NUMBER.fullmatch(value)):
        return value and redacted(value)
    return as_integer(value, "label")


def as_seconds(value: Any, what: str) -> Fraction:
    """Seconds, or H:MM:SS.fff. A float counts as the decimal that it prints as."""
    if isinstance(value, Fraction):
        return value
    text = f"{value:.9f}" if isinstance(value, float) else str(value).strip()
    if len(text) > 40 or not (match := _CLOCK.fullmatch(text)):
        raise wrong(what, value, "a time in seconds or as H:MM:SS.fff")
    days, hours, minutes = (int(part or 0) for part in match.groups()[:3])
    return 60 * (60 * (24 * days + hours) + minutes) + Fraction(match[4].replace(",", "."))


def as_span(start: Any, end: Any, in_frames: bool = False) -> Span | None:
    """A blank start is the video's start, and a blank end its end."""
    start, end = (None if one == "" or one != one else one for one in (start, end))
    convert = as_integer if in_frames else as_seconds
    first = convert(start or 0, "the start")
    if end is None and not first:
        return None
    last = OPEN_END if end is None else convert(end, "the end")
    span = Span("frames" if in_frames else "seconds", first, last)
    if not 0 <= span.start < span.end <= OPEN_END:
        raise Error(f"its span, {span}, is empty or endless. Give a start, and a later end.")
    return span


def as_detection(frame: int, corners: Sequence[Any], confidence: Any, what: str) -> Detection:
    if len(corners) != 4:
        raise wrong(what, corners, "four numbers, x1, y1, x2 and y2")
    names = ("x1", "y1", "x2", "y2")
    x1, y1, x2, y2 = (as_number(v, f"{n} of {what}") for n, v in zip(names, corners, strict=True))
    if x2 < x1 or y2 < y1:
        raise wrong(what, corners, "a top left corner and then a bottom right one")
    score = math.nan if confidence is None else as_number(confidence, f"the confidence of {what}")
    return frame, (x1, y1, x2, y2), score


def as_category(value: Any, what: str) -> str | None:
    """A detector's class number becomes text."""
    if value is not None and not isinstance(value, str):
        if isinstance(value, list | dict):
            raise wrong(what, value, "text")
        value = str(as_integer(value, what))
    check_length(what, len(value or ""), LONGEST_CATEGORY)
    return value or None


def as_name(value: Any, what: str) -> str:
    """A path, with forward slashes."""
    if "\0" in as_text(value, what):
        raise wrong(what, value, "a possible file name")
    return str(value).strip().replace("\\", "/")
