"""Giving records the flow and the sound that lie under other roots, by name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from wdsvid.errors import Error, counted
from wdsvid.sources.frame_folders import FrameFolder
from wdsvid.sources.inventory import Inventory
from wdsvid.sources.layouts import lists
from wdsvid.sources.names import SOUND_SUFFIXES, Finder, joined, stem_of
from wdsvid.sources.origins import Images, MediaFile
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.record import Options, Record, Source
from wdsvid.storage.paths import path_of

Role = Literal["flow", "sound"]
Lookup = Callable[[str], Any]


def join(
    records: Iterable[Record], role: Role, options: Options, inventory: Inventory, notes: list[str]
) -> Iterator[Record]:
    path = path_of(getattr(options, role))
    if not path.exists():
        raise Error(f"{path}: there is no such file or folder. Check the path of the {role}.")
    source = Source(path, replace(options, root=None), inventory, TextReader(options.encoding))
    look_up = (
        _in_list(source, role) if lists.recognises(source) else _in_folder(path, role, options)
    )
    matched, unmatched = 0, []
    for record in records:
        origin = look_up(stem_of(record.name))
        matched += origin is not None
        unmatched += [record.name] * (origin is None)
        yield record if origin is None else record._replace(**{role: origin})
    if unmatched and not matched:
        raise Error(
            f"{path}: it has {role} for none of the videos, such as {unmatched[0]}. Check the path."
        )
    if unmatched:
        notes.append(
            f"{counted(len(unmatched), 'video')}, such as {unmatched[0]}, had no {role} in {path}."
        )


def _in_folder(path: Path, role: Role, options: Options) -> Lookup:
    finder = Finder(path)

    def look_up(name: str) -> MediaFile | FrameFolder | None:
        if role == "sound":
            match = finder.find(name.lstrip("/"), SOUND_SUFFIXES, folders=False)
            return match and MediaFile(joined(finder.root, match[0]))
        match = finder.find(name.lstrip("/"), ())
        return (
            FrameFolder(joined(finder.root, match[0]), options.image_tmpl)
            if match and match[1]
            else None
        )

    return look_up


def _in_list(source: Source, role: Role) -> Lookup:
    """A database knows only the last part of each name, which will do where it is unique."""
    path = source.path
    by_name: dict[str, Any] = {}
    by_last: defaultdict[str, set[str]] = defaultdict(set)
    for record in lists.find(source).records:
        origin = record.sound if role == "sound" else record.origin
        if origin is None or (role == "flow" and not isinstance(origin, Images)):
            raise Error(f"{path}: {record.name} is not {role}. Check which list was given.")
        by_name[name := stem_of(record.name)] = origin
        by_last[name.rpartition("/")[2]].add(name)
    claims: dict[str, str] = {}

    def look_up(name: str) -> Any:
        last = name.rpartition("/")[2]
        if name in by_name or not by_last[last] or ("/" in name and last not in by_name):
            return by_name.get(name)
        if claims.setdefault(last, name) != name or len(by_last[last]) > 1:
            raise Error(
                f"{path}: several videos are called {last}, so its {role} fits no one. Rename them."
            )
        return by_name[next(iter(by_last[last]))]

    return look_up
