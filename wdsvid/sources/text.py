"""Reading text and JSON as people save them, and the values inside."""

import base64
import codecs
import io
import json
import math
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, partial
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from wdsvid import watchdog
from wdsvid.annotations.drafts import Detection
from wdsvid.errors import Error, about
from wdsvid.shards.sample import Label, Span
from wdsvid.storage.paths import Stamp, read_file, reading, stamp_of

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


LARGEST_TEXT = 1 << 30
DEEPEST_NESTING = 100

_CLOCK = re.compile(
    r"(?:(?:(\d+) days?, )?(?:(\d+):)?(\d+):)?((?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d\d?)?)\s*s?"
)
_CHUNK = 64 << 10
_WHOLE_NUMBER = re.compile(r"\s*[+-]?\d{1,15}(\.0*)?\s*")
_NOT_TEXT = "it is not text in a known encoding. Save it as UTF-8."


def decode_text(data: bytes) -> str:
    for encoding in _encodings(data):
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := data.decode(encoding)):
                return text.replace("\r\n", "\n").replace("\r", "\n")
    raise Error(_NOT_TEXT)


def _encodings(head: bytes) -> list[str]:
    marked = [name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)]
    if not marked and b"\0" in head[:2] and head[:2].strip(b"\0"):  # UTF-16 with no mark.
        return ["utf-16-le" if head[0] else "utf-16-be"]
    return marked[:1] or ["utf-8", "cp1252"]


def read_text(path: Path) -> str:
    with about(path):
        return decode_text(read_file(path, LARGEST_TEXT))


def read_lines(path: Path) -> Generator[str, None, None]:
    """As `read_text`, but a line at a time, and so without its limit."""
    with _opened(path) as file:
        yield from file


def read_pieces(path: Path) -> Generator[str, None, None]:
    """As `read_lines`, for text whose lines may be of any length."""
    with _opened(path) as file:
        while piece := file.read(_CHUNK):
            watchdog.note_progress()
            yield piece


@contextmanager
def _opened(path: Path) -> Iterator[io.TextIOWrapper]:
    with about(path), reading(path), path.open("rb") as file:
        yield io.TextIOWrapper(file, _encoding_of(path, stamp_of(str(path))))


@lru_cache(maxsize=8)
def _encoding_of(path: Path, _: Stamp) -> str:
    """Only the whole file settles it, and a manifest is opened several times."""
    with path.open("rb") as file:
        for encoding in _encodings(file.read(4)):
            file.seek(0)
            pieces = codecs.iterdecode(iter(partial(file.read, _CHUNK), b""), encoding)
            with suppress(UnicodeError):
                if not any("\0" in piece for piece in pieces):
                    return encoding
    raise Error(_NOT_TEXT)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, value in pairs:
            if fields[key] is not value and fields[key] != value:
                raise Error(f"the key {key!r} has two values in one object. Keep one.")
    return fields


DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def parse_json(text: str) -> Any:
    try:
        return DECODER.decode(text)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Error(f"it is not valid JSON ({error}). Correct it.") from error


def read_json(path: Path) -> Any:
    with about(path):
        return parse_json(read_text(path))


def _too_deep() -> Error:
    return Error(f"its JSON is nested over the limit of {DEEPEST_NESTING} levels. Flatten it.")


def as_plain(value: Any, depth: int = 0) -> Any:
    """Metadata as JSON holds it."""
    if depth > DEEPEST_NESTING:
        raise _too_deep()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(item, depth + 1) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if value is None or isinstance(value, str | int | float):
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
    return "" if value is None else as_text(value, name)


def as_label(value: Any) -> Label:
    """A number that is written as text is still a number."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [as_integer(item, "an item of the label list") for item in value]
    if value is None or (isinstance(value, str) and not _WHOLE_NUMBER.fullmatch(value)):
        return value
    return as_integer(value, "label")


def as_seconds(value: Any, what: str) -> Fraction:
    """Seconds, or H:MM:SS.fff. A float counts as the decimal that it prints as."""
    if isinstance(value, Fraction):
        return value
    text = f"{value:.9f}" if isinstance(value, float) else str(value).strip()
    if not (match := _CLOCK.fullmatch(text)) or len(text) > 40:
        raise wrong(what, value, "a time in seconds or as H:MM:SS.fff")
    days, hours, minutes = (int(part or 0) for part in match.groups()[:3])
    return 60 * (60 * (24 * days + hours) + minutes) + Fraction(match[4].replace(",", "."))


def as_span(start: Any, end: Any, in_frames: bool = False) -> Span | None:
    start, end = (None if one == "" or one != one else one for one in (start, end))
    if start is None and end is None:
        return None
    if in_frames:
        span = Span("frames", as_integer(start or 0, "the start"), as_integer(end, "the end"))
    else:
        span = Span("seconds", as_seconds(start or 0, "the start"), as_seconds(end, "the end"))
    if not 0 <= span.start < span.end:
        raise Error(f"its span, {span}, is empty. Give a start, and a later end.")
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


def as_name(value: Any, what: str) -> str:
    """A path, with forward slashes."""
    if "\0" in as_text(value, what):
        raise wrong(what, value, "a possible file name")
    return str(value).strip().replace("\\", "/")
