"""One JSON in COCO's manner for many videos: finding it, and the frames that it names."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from wdsvid.errors import Error, about
from wdsvid.sources.coco_objects import Entry, by_id, details_of_marks, entries, id_in
from wdsvid.sources.layouts import coco_video, youtube_vis
from wdsvid.sources.listed_frames import as_fps, listed_frames
from wdsvid.sources.names import NUMBERED_IMAGE, cleaned, is_video_name
from wdsvid.sources.objects import has_other_videos, refusing
from wdsvid.sources.parsing.values import as_object, as_text
from wdsvid.sources.peeking import has_words
from wdsvid.sources.record import Found, Record, Source
from wdsvid.storage.paths import path_of

_WORDS = '"videos":[{', '"categories":[', ('"images":[{', '"file_names":[')
_FILES_TRIED, _FRAMES_TRIED, _FOLDERS_TRIED = 16, 8, 64


def recognises(source: Source) -> bool:
    return not (source.is_folder and has_other_videos(source, ())) and any(_files(source))


def _files(source: Source) -> Iterator[Path]:
    files: Iterable[Path] = [source.path]
    if source.is_folder:
        depth = len(source.path.parents) + 1
        walked = (
            pair for pair in source.inventory.walk(source.path) if len(pair[0].parents) <= depth
        )
        files = (path / name for path, one in walked for name in one.files if _is_json(name))
    tried = islice((one for one in files if _is_json(one.name)), _FILES_TRIED)
    return (one for one in tried if has_words(str(one), _WORDS))


def _is_json(name: str) -> bool:
    return name.lower().endswith(".json") and not is_video_name(name[:-5]) and name[0] != "."


def find(source: Source) -> Found:
    files = [*_files(source)] if source.is_folder else [source.path]
    if len(files) != 1:
        held = " and ".join(map(str, files[:2])) or "no JSON with videos and categories"
        raise Error(f"{source.path}: it has {held}. Give the JSON that you mean as the source.")
    source.inventory.reserved.add(str(file := files[0]))
    strays: list[str] = []
    with about(file):
        content = as_object(source.reader.json(file), "its content")
        videos, categories = by_id(content, "videos").values(), by_id(content, "categories")
        is_vis = any("file_names" in one for one in videos)
        read = (youtube_vis if is_vis else coco_video).reader_of(content, strays)
        root = _root_of(file, content, source)
    kind = "YouTube-VIS" if is_vis else "COCO-video"
    found = Found(root, reading=f"{kind} JSON (--layout coco), with its frames in {root} (--root)")
    for stray in strays:
        found.tally.add("Not used, for lack of its video or image: {entry}.", f"{stray} of {file}")

    def records() -> Iterator[Record]:
        for video in videos:
            with refusing(name := _name_of(video), found), about(f"{file}, video {name}"):
                listed, marks, fit = read(video)
                names = [cleaned(as_text(one, "a file name")) for one in listed]
                if not names or len({one.startswith("/") for one in names}) > 1:
                    raise Error("it has no images, or only some with whole paths. Correct it.")
                origin = listed_frames(root, names, as_fps(video.get("fps"), "fps"), found.tally)
                unnumbered = (one for one in names if not NUMBERED_IMAGE.fullmatch(one))
                source.inventory.claimed.update(str(root / one) for one in unnumbered)
                used = {id_in(mark, "category_id") for _, mark in marks} & categories.keys()
                its = {one: categories[one] for one in used}
                yield Record(name, origin, partial(details_of_marks, file, name, marks, fit, its))

    found.records = records()
    return found


def _name_of(video: Entry) -> str:
    with suppress(Error, LookupError, TypeError):
        given = video.get("name") or video.get("file_name")
        given = given or posixpath.dirname(cleaned(as_text(video["file_names"][0], "")))
        return cleaned(str(given))
    return f"video_{video.get('id')}"


def _root_of(file: Path, content: dict[str, Any], source: Source) -> Path:
    """The nearest folder that has the frames. Of several, the one that is named like the file."""
    if source.options.root:
        return path_of(source.options.root)
    lists = (one.get("file_names") for one in entries(content, "videos"))
    written = [one[0] for one in lists if one and isinstance(one, list)]
    written += [one.get("file_name") for one in entries(content, "images")]
    tried = written[:: max(1, len(written) // _FRAMES_TRIED)]
    names = [cleaned(one) for one in tried if isinstance(one, str) and one.strip()]
    words = {file.stem.lower(), *re.findall("[a-z]+", file.stem.lower())}
    level = [file.parent, *[file.parent.parent] * file.parent.name.lower().startswith("anno")]
    for _ in range(3):
        roots = [one for one in level if any((one / name).is_file() for name in names)]
        named = [one for one in roots if words & {one.name.lower(), one.parent.name.lower()}]
        if len(named or roots) == 1 or (roots and names[0].startswith("/")):
            return (named or roots)[0]
        if roots:
            raise Error(f"both {roots[0]} and {roots[1]} have its frames. Choose with --root.")
        below = (
            one / name
            for one in level
            for name in source.inventory.folder(one, keep=False).subfolders
        )
        level = [*dict.fromkeys(islice(below, _FOLDERS_TRIED))]
    example = f", such as {names[0]}," if names else ""
    raise Error(f"its frames{example} are not near it. Name their folder with --root.")
