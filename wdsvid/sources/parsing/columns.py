"""What a manifest's columns stand for, and what a row says of its video."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from wdsvid.errors import Error, UsageError, about, check_choice
from wdsvid.shards.format.sample import Span
from wdsvid.sources.field_inputs import FieldInput
from wdsvid.sources.field_options import FieldOption
from wdsvid.sources.names import is_video_name
from wdsvid.sources.parsing.fields import fields_of, merged
from wdsvid.sources.parsing.sidecar import are_tracks, drafts_of
from wdsvid.sources.parsing.tables import JSON_SUFFIXES, Header
from wdsvid.sources.parsing.text import TextReader, parse_json
from wdsvid.sources.parsing.values import as_caption, as_label, as_span, check_depth
from wdsvid.sources.record import Details
from wdsvid.storage.paths import path_of

_IMAGES = "image imagepath imagefile"
# Each role's usual names, best first, in lower case and without separators.
ROLES = {
    "path": "path video filename videopath filepath file videofile videofilename videoid url "
    + _IMAGES,
    "caption": "caption text cap prompt",
    "label": "label labels",
    "audio": "audio audiopath audiofilename",
    "start": "start starttime timestart startseconds startsec",
    "end": "end endtime timeend endseconds endsec stop stoptime",
    "start_frame": "startframe framestart",
    "end_frame": "endframe frameend stopframe",
    "timestamp": "timestamp",
    "tracks": "tracks",
    "fields": "fields",
}
_TIMES, _FRAMES = ("start", "end"), ("start_frame", "end_frame")
_MAY_BE_META = "audio", "timestamp", "tracks", "fields"
_NUMBER_LIST = re.compile(r"\[?\s*+-?\d++(?:[\s,;|]++-?\d++)*+\s*+\]?|\[\s*+\]")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_TEXT_LIST = re.compile(rf"\[\s*+(?:(?:{_QUOTED.pattern})[\s,]*+)++\]")
_WHOLE_WITH_COMMA = re.compile(r"-?\d++,0++")
_WITH_COMMA = re.compile(r"[+-]?\d++,\d++(?:[eE][+-]?\d++)?")

Roles = Mapping[str, int]
FieldColumns = tuple[tuple[FieldOption, int], ...]


def check_columns(columns: Mapping[str, str]) -> None:
    for role in columns:
        check_choice("a column's role", role, ROLES)


def plain(name: str) -> str:
    return re.sub(r"[\s_#-]", "", name.lower())


def is_header(chosen: Mapping[str, str], cells: Header) -> bool:
    names = [plain(chosen["path"])] if "path" in chosen else ROLES["path"].split()
    return any(plain(cell) in names for cell in cells) and not any(map(is_video_name, cells))


def image_columns(header: Header) -> list[int]:
    return [i for i, name in enumerate(header) if plain(name) in _IMAGES.split()]


def field_columns(header: Header, options: Sequence[FieldOption]) -> FieldColumns:
    """The columns that `--field` names."""
    positions = {name.lower(): i for i, name in enumerate(header)}
    return tuple(
        (one, positions[one.where.lower()]) for one in options if one.where.lower() in positions
    )


def roles_of(
    header: Header, chosen: Mapping[str, str], is_first: bool, fields: FieldColumns
) -> Roles:
    """What is wrong with the first row's columns is a mistake in the options."""
    positions = {plain(name): i for i, name in reversed(list(enumerate(header)))}
    named = {role: plain(name) for role, name in chosen.items() if name}
    if is_first and (lacking := [role for role, name in named.items() if name not in positions]):
        raise UsageError(
            f"it has no column {chosen[lacking[0]]!r} for the {lacking[0]}. Choose among "
            f"{', '.join(header)}."
        )
    roles = {role: positions[name] for role, name in named.items() if name in positions}
    settled, taken = set(chosen), [i for _, i in fields]
    for pair, other in ((_TIMES, _FRAMES), (_FRAMES, _TIMES)):
        settled.update(other if named.keys() & pair else ())
        settled.update(pair if (chosen.keys() - named.keys()) & set(pair) else ())
    for role, names in ROLES.items():
        usual = (positions[name] for name in names.split() if name in positions)
        if role not in settled:
            roles |= [(role, i) for i in usual if i not in (*roles.values(), *taken)][:1]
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


def unpaired(header: Header, roles: Roles) -> str | None:
    """A note on a column that is one end of a span, if nothing is known as the other."""
    if any(set(pair) <= roles.keys() for pair in (_TIMES, _FRAMES)):
        return None
    for start, end in (_TIMES, _FRAMES):
        if end in roles:
            remedy = f"--column {start}=NAME names one."
            return f"{header[roles[end]]} has no start, so spans begin at 0. {remedy}"
        starts = ROLES[start].split()
        if name := next((name for name in header if plain(name) in starts), None):
            return f"{name} has no end, so videos were not cut. --column {end}=NAME names one."
    return None


def span_of(cells: Sequence[Any], roles: Roles) -> Span | None:
    for pair in (_FRAMES, _TIMES):
        if pair[1] in roles:
            start, end = (cells[roles[role]] if role in roles else None for role in pair)
            if span := as_span(start, end, in_frames=pair is _FRAMES):
                return span
    return None


def literal(cell: Any) -> Any:
    """A list as JSON, Python or NumPy prints it. It is parsed, and never run."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(Error):
            check_depth(values := parse_json(cell))
            return values
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if _TEXT_LIST.fullmatch(cell):  # Python would join NumPy's, which has no commas.
                return [ast.literal_eval(text) for text in _QUOTED.findall(cell)]
            return ast.literal_eval(cell)
    return cell


def label_in(cell: Any, has_decimal_commas: bool) -> Any:
    if isinstance(cell, str) and has_decimal_commas and _WHOLE_WITH_COMMA.fullmatch(cell):
        return cell.partition(",")[0]
    if isinstance(cell, str) and not cell.isdigit() and _NUMBER_LIST.fullmatch(cell):
        return re.findall(r"-?\d+", cell)
    return None if cell == "" or cell != cell else cell


class Schema(NamedTuple):
    """What the rows under one header share."""

    file: str
    header: Header
    roles: Roles
    has_label_lists: bool  # Then a single label becomes a list too.
    has_decimal_commas: bool
    field_columns: FieldColumns
    field_root: str  # Where the paths of fields start.


def fields_cell(schema: Schema, cells: Sequence[Any]) -> Any:
    """A row's `fields`. Outside JSON, a column of that name that holds no object is `meta`."""
    cell = cells[schema.roles["fields"]] if "fields" in schema.roles else None
    if path_of(schema.file).suffix.lower() in JSON_SUFFIXES or isinstance(cell, dict):
        return cell
    with about("`fields`"):
        return parse_json(cell) if isinstance(cell, str) and cell.startswith("{") else None


def fields_in(schema: Schema, cells: Sequence[Any]) -> tuple[dict[str, FieldInput], set[int]]:
    """A row's fields, and the columns that they use up."""
    if not ("fields" in schema.roles or schema.field_columns):
        return {}, set()
    used, columns = {i for _, i in schema.field_columns}, {}
    with about(schema.file):
        for option, i in schema.field_columns:
            cell = cells[i]
            if isinstance(cell, dict):  # Hugging Face's Image and Video features.
                cell = cell.get("bytes") or cell.get("path")
            if cell not in (None, "") and cell == cell:
                columns[option.name] = option.input_of(literal(cell), schema.field_root)
        if (value := fields_cell(schema, cells)) is not None:
            used.add(schema.roles["fields"])
        return merged(fields_of(value, path_of(schema.field_root)), columns), used


def details_of(schema: Schema, cells: Sequence[Any], _: TextReader) -> Details:
    file, header, roles, has_lists, has_decimal_commas, *_others = schema
    details = Details()
    details.fields, used = fields_in(schema, cells)
    used |= {i for role, i in roles.items() if role not in _MAY_BE_META}
    if "tracks" in roles and are_tracks(tracks := literal(cells[roles["tracks"]])):
        details.drafts = drafts_of(tracks, path_of(file).parent, file)
        used.add(roles["tracks"])
    meta = details.meta
    meta |= {name or f"column {i}": cells[i] for i, name in enumerate(header) if i not in used}
    if has_decimal_commas:
        numbers = (name for name, one in meta.items() if _WITH_COMMA.fullmatch(str(one)))
        meta |= {name: meta[name].replace(",", ".") for name in numbers}
    if "caption" in roles:
        caption, name = cells[roles["caption"]], header[roles["caption"]]
        if isinstance(caption, int | float):
            caption = str(caption) if caption == caption else None
        elif isinstance(caption, str) and _TEXT_LIST.fullmatch(caption):
            caption = literal(caption)
        details.caption = as_caption(caption, name, meta)
    if "label" in roles:
        label = as_label(label_in(cells[roles["label"]], has_decimal_commas and not has_lists))
        details.label = [label] if has_lists and isinstance(label, int) else label
    return details
