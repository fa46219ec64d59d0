"""What a manifest's columns stand for, and what a row says of its video."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from wdsvid.errors import Error, UsageError, check_choice
from wdsvid.shards.sample import Span
from wdsvid.sources.names import is_video_name
from wdsvid.sources.record import Details
from wdsvid.sources.tables import Header
from wdsvid.sources.text import as_caption, as_label, as_span

# Each role's usual names, best first, in lower case and without separators.
ROLES = {
    "path": "path video filename videopath filepath file videofile videofilename videoid url",
    "caption": "caption text cap prompt",
    "label": "label labels",
    "audio": "audio audiopath audiofilename",
    "start": "start starttime timestart startseconds startsec",
    "end": "end endtime timeend endseconds endsec",
    "start_frame": "startframe framestart",
    "end_frame": "endframe frameend",
    "timestamp": "timestamp",
}
_TIMES, _FRAMES = ("start", "end"), ("start_frame", "end_frame")
_NUMBER_LIST = re.compile(r"\[?\s*\d+(?:\s*[,;| ]\s*\d+)*\s*\]?|\[\s*\]")

Roles = Mapping[str, int]


def check_columns(columns: Mapping[str, str]) -> None:
    for role in columns:
        check_choice("a column's role", role, ROLES)


def _plain(name: str) -> str:
    return re.sub(r"[\s_#-]", "", name.lower())


def is_header(chosen: Mapping[str, str], cells: Header) -> bool:
    names = [_plain(chosen["path"])] if "path" in chosen else ROLES["path"].split()
    return any(_plain(cell) in names for cell in cells) and not any(map(is_video_name, cells))


def roles_of(header: Header, chosen: Mapping[str, str], is_first: bool) -> Roles:
    """What is wrong with the first row's columns is a mistake in the options."""
    positions = {_plain(name): i for i, name in reversed(list(enumerate(header)))}
    named = {role: _plain(name) for role, name in chosen.items() if name}
    if is_first and (lacking := [role for role, name in named.items() if name not in positions]):
        raise UsageError(
            f"it has no column {chosen[lacking[0]]!r} for the {lacking[0]}. Choose among "
            f"{', '.join(header)}."
        )
    roles = {role: positions[name] for role, name in named.items() if name in positions}
    settled = set(chosen)
    for pair, other in ((_TIMES, _FRAMES), (_FRAMES, _TIMES)):
        settled.update(other if named.keys() & pair else ())
        settled.update(pair if (chosen.keys() - named.keys()) & set(pair) else ())
    for role, names in ROLES.items():
        usual = (positions[name] for name in names.split() if name in positions)
        if role not in settled:
            roles |= [(role, i) for i in usual if i not in roles.values()][:1]
    for start, end in (_TIMES, _FRAMES):
        if start in roles and end not in roles:
            if start in named and is_first:
                raise UsageError(
                    f"it has a {start} but no {end}. Name it with --column {end}=NAME."
                )
            del roles[start]
    if "path" not in roles:
        raise (UsageError if is_first else Error)(
            f"none of {', '.join(header)} is known as a column of paths. Name it with --column "
            "path=NAME."
        )
    return roles


def span_of(cells: Sequence[Any], roles: Roles) -> Span | None:
    for pair in (_FRAMES, _TIMES):
        if pair[1] in roles:
            start, end = (cells[roles[role]] if role in roles else None for role in pair)
            if span := as_span(start, end, in_frames=pair is _FRAMES):
                return span
    return None


def literal(cell: Any) -> Any:
    """A Python list literal, as Panda-70M's cells are. It is parsed, and never run."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(cell)
    return cell


def label_in(cell: Any) -> Any:
    if isinstance(cell, str) and not cell.isdigit() and _NUMBER_LIST.fullmatch(cell):
        return re.findall(r"\d+", cell)
    return None if cell == "" or cell != cell else cell


def details_of(header: Header, cells: Sequence[Any], roles: Roles, has_lists: bool) -> Details:
    """If the manifest `has_lists` of labels, a single one becomes a list too."""
    used = {i for role, i in roles.items() if role not in ("audio", "timestamp")}
    meta = {name or f"column {i}": cells[i] for i, name in enumerate(header) if i not in used}
    details = Details(meta=meta)
    if "caption" in roles:
        caption, name = cells[roles["caption"]], header[roles["caption"]]
        if isinstance(caption, int | float):
            caption = str(caption) if caption == caption else None
        details.caption = as_caption(caption, name, meta)
    if "label" in roles:
        label = as_label(label_in(cells[roles["label"]]))
        details.label = [label] if has_lists and isinstance(label, int) else label
    return details
