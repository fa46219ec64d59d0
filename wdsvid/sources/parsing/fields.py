"""The `fields` of a record, an annotation JSON or a manifest, and their settings."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

from wdsvid.errors import Error, about
from wdsvid.media.ingest.stills import IMAGE_SIGNATURE
from wdsvid.media.ingest.webp import is_animated
from wdsvid.sources.array_origins import ArrayFile, InlineArray
from wdsvid.sources.field_inputs import ArrayInput, FieldInput, ImageInput, VideoInput
from wdsvid.sources.frame_folders import FrameFolder
from wdsvid.sources.names import ARRAY_SUFFIXES, cleaned, is_image_name, is_video_name
from wdsvid.sources.origins import MediaBytes, MediaFile
from wdsvid.sources.parsing.values import as_integer, as_list, as_number, as_plain, as_text, wrong
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import path_of

SETTINGS = {
    "video": ("interpolation",),
    "image": ("aligned", "interpolation"),
    "array": ("per", "rate", "start", "rows", "key"),
}

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
# A loaded field is a key of the sample, beside these.
_TAKEN = """
    fields video audio caption label meta source span tracks track masks boxes keypoints times
    transform flow frame_indices person_id reference_indices faces tight_faces sample_rate
    has_audio rgbdiff patched spectrogram mel anchor_indices pair_times object_ids categories
    visible annotated
"""
_NTSC_RATES = [Fraction(1000 * whole, 1001) for whole in (15, 24, 30, 48, 60, 120)]
_EXAMPLE = '{"depth": {"video": "a.depth.mkv"}}'
_ARRAY_MARKS = re.compile(rb"\x93NUMPY|PK|\x80|....\0\0\0\0\{", re.DOTALL)


def check_names(names: Iterable[Any]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise Error(
                f"a field is called {name!r:.80}. Use up to 64 letters, digits, _ and - for a name."
            )
        if name.lower() in _TAKEN.split() or name.startswith("__"):
            raise Error(f"a field is called {name}, a name that samples already use. Rename it.")
        if (other := seen.setdefault(name.lower(), name)) != name:
            raise Error(f"the fields {other} and {name} differ only in letter case. Rename one.")


def merged(*groups: Mapping[str, FieldInput]) -> dict[str, FieldInput]:
    """Of two fields of one name, the later one stays."""
    fields = {name: one for group in groups for name, one in group.items()}
    check_names(fields)
    return fields


def fields_of(value: Any, folder: Path) -> dict[str, FieldInput]:
    """Paths start from `folder`. A null is no field, or no setting: tables fill gaps with them."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise _misshapen("`fields`", value)
    check_names(value)
    fields = {}
    for name, entry in value.items():
        if entry is None:
            continue
        with about(f"field {name}"):
            if not isinstance(entry, Mapping):
                raise _misshapen("it", entry)
            settings = {str(key).lower(): one for key, one in entry.items() if one is not None}
            if len(kinds := [kind for kind in SETTINGS if kind in settings]) != 1:
                raise Error(f"it needs just one of video, image and array, as in {_EXAMPLE}.")
            content = _content(settings.pop(kinds[0]), name, folder)
            fields[name] = _field(kinds[0], content, settings)
    return fields


def field_of(name: str, value: Any, settings: Mapping[str, Any], folder: Path) -> FieldInput:
    """A field whose kind follows from its file."""
    with about(f"field {name}"):
        content = _content(value, name, folder)
        return _field(_kind_of(content, settings), content, settings)


def files_named(value: Any, folder: Path) -> Iterator[str]:
    """Those of a `fields` value, even if it has a mistake: they are not samples for that."""
    for entry in value.values() if isinstance(value, Mapping) else ():
        items = entry.items() if isinstance(entry, Mapping) else [("video", entry)]
        for key, one in items:
            if str(key).lower() in SETTINGS and isinstance(one, str):
                with suppress(Error):
                    yield _location(one, folder)


def checked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Values may be text, as a command line gives them."""
    checked = {name: _setting(name, value) for name, value in settings.items()}
    if "per" in checked and "rate" in checked:
        raise Error("it has both `per` and `rate`. Keep one.")
    for name in "start", "rows":
        if name in checked and "rate" not in checked:
            raise Error(f"it has `{name}` but no `rate`. Give the rows a second too.")
    return checked


def as_flag(value: Any, what: str) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise wrong(what, value, "true or false")
    return str(value).lower() == "true"


def _misshapen(what: str, value: Any) -> Error:
    return Error(
        f"{what} has the type {type(value).__name__}. Write fields as in {_EXAMPLE}, or keep this "
        "under another key."
    )


def _setting(name: str, value: Any) -> Any:
    if name == "aligned":
        return as_flag(value, name)
    if name == "rows":
        rows = tuple(as_integer(one, "an item of rows") for one in as_list(as_plain(value), name))
        if min(rows, default=0) < 0:
            raise wrong(name, value, "a list of row numbers, from 0")
        return rows
    if name in ("rate", "start"):
        above, _, below = str(value).partition("/")
        parts = [Fraction(repr(as_number(one, name))) for one in (above, below or 1)]
        number = (parts[0] / parts[1]).limit_denominator(10**6) if parts[1] else None
        if number is None or abs(number) > 10**9 or (name == "rate" and number <= 0):
            raise wrong(name, value, "a number of rows a second" if name == "rate" else "a time")
        # 29.97 is short for 30000/1001, and a row that began a moment later would be the next's.
        exact = Fraction(round(number * Fraction(1001, 1000)) * 1000, 1001)
        is_short = name == "rate" and exact in _NTSC_RATES and abs(exact - number) < 0.005
        return exact if is_short else number
    choices = {"interpolation": ("bilinear", "nearest"), "per": ("frame",)}.get(name)
    if as_text(value, name) not in (choices or [value]):
        raise wrong(name, value, " or ".join(choices or ()))
    return value


def _location(written: str, folder: Path) -> str:
    written = cleaned(written.removeprefix("file://"))
    if is_url(written):
        return written
    return str(path_of(str(folder / os.path.expanduser(written))))  # noqa: PTH111


def _content(value: Any, name: str, folder: Path) -> Any:
    """Paths and bytes become origins."""
    if isinstance(value, bytes | bytearray | memoryview):
        return MediaBytes(f"the bytes of {name}", bytes(value))
    if not isinstance(value, str | os.PathLike):
        return value
    location = _location(os.fspath(value), folder)
    is_file = is_video_name(location) or is_image_name(location) or _is_array_name(location)
    return (
        MediaFile(location) if is_file or not path_of(location).is_dir() else FrameFolder(location)
    )


def _is_array_name(name: str) -> bool:
    return name.lower().endswith(ARRAY_SUFFIXES)


def _kind_of(content: Any, settings: Mapping[str, Any]) -> str:
    """What is meant as an array counts as one, so that its refusal says how to save it."""
    otherwise = "array" if settings.keys() & SETTINGS["array"] else "video"
    if isinstance(content, FrameFolder):
        return otherwise
    if isinstance(content, MediaBytes):
        head = content.data[:64]
    elif isinstance(content, MediaFile):
        name = (content.member or path_of(content.location).name).lower()
        if is_video_name(name):
            return "video"
        if _is_array_name(name) or name.endswith((".json", ".txt", ".csv")):
            return "array"
        if is_image_name(name) and not name.endswith(".webp"):
            return "image"
        head = content.head()
    else:
        return "array"
    if IMAGE_SIGNATURE.match(head) and not is_animated(head):
        return "image"
    return "array" if _ARRAY_MARKS.match(head) else otherwise


def _field(kind: str, content: Any, settings: Mapping[str, Any]) -> FieldInput:
    if unknown := [name for name in settings if name not in SETTINGS[kind]]:
        raise Error(
            f"{kind} fields have no setting {unknown[0]!r}. Use {', '.join(SETTINGS[kind])}."
        )
    given, is_file = checked_settings(settings), isinstance(content, MediaFile | MediaBytes)
    if kind == "video" and (is_file or isinstance(content, FrameFolder)):
        return VideoInput(content, **given)
    if kind == "image" and is_file:
        return ImageInput(content, **given)
    if isinstance(content, FrameFolder):
        raise Error(f"{content} is a folder, which only a video can be. Give a file.")
    if kind != "array":
        raise Error(f"its {kind} has the type {type(content).__name__}. Give a path or bytes.")
    key, per = given.pop("key", None), given.pop("per", None)
    if key is not None and not is_file:
        raise Error("`key` chooses among the arrays of a file. Leave it out.")
    origin = ArrayFile(content, key) if is_file else InlineArray.of(content)
    return ArrayInput(origin, per_frame=per is not None, **given)
