"""MOTChallenge: a folder for each sequence, with `img1`, `gt/gt.txt` and `seqinfo.ini`."""

import configparser
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from wdsvid.annotations.by_frame import by_frame, frames_of
from wdsvid.annotations.drafts import Draft, MadeFor
from wdsvid.errors import Error, about
from wdsvid.sources.listed_frames import ListedFrames, as_fps, numbered_images
from wdsvid.sources.names import is_video_name, name_below
from wdsvid.sources.objects import (
    has_other_videos,
    made_for,
    new_object,
    note_ignored,
    refusing,
    sized_box,
)
from wdsvid.sources.origins import MediaFile, Origin
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.parsing.values import as_category, as_integer, as_number, wrong
from wdsvid.sources.record import Details, Found, Record, Source

_CLASSES: tuple[str, ...] = (
    *("pedestrian", "person_on_vehicle", "car", "bicycle", "motorbike", "non_mot_vehicle"),
    *("static_person", "distractor", "occluder", "occluder_on_ground", "occluder_full"),
    *("reflection", "crowd"),
)


def recognises(source: Source) -> bool:
    sequences = _sequences(source)
    return bool(sequences) and not (source.is_folder and has_other_videos(source, sequences))


def _sequences(source: Source) -> list[Path]:
    path, inventory = source.path, source.inventory
    if not source.is_folder:
        return [path.parent.parent] if (path.parent.name, path.name) == ("gt", "gt.txt") else []
    return [
        folder
        for folder, one in inventory.walk(path)
        if "seqinfo.ini" in one.files
        or ("gt" in one.subfolders and "gt.txt" in inventory.folder(folder / "gt").files)
    ]


def find(source: Source) -> Found:
    sequences = _sequences(source)
    is_one = sequences and (source.path in sequences or not source.is_folder)
    root = sequences[0].parent if is_one else source.path
    found = Found(root, reading="MOT sequences (--layout mot)")

    def records() -> Iterator[Record]:
        for folder in sequences:
            with refusing(name := name_below(folder, root), found):
                yield _record(name, folder, source)
        found.refusals += source.unreadable_folders()

    found.records = records()
    return found


def _record(name: str, folder: Path, source: Source) -> Record:
    files = folder / "seqinfo.ini", folder / "gt/gt.txt", folder / "gt/labels.txt"
    source.inventory.reserved.update(map(str, files))
    ini, truth, labels = (
        one if source.inventory.has(one.parent, one.name) else None for one in files
    )
    with about(ini or folder):
        info = _settings(source.reader.text(ini)) if ini else {}
        fit = made_for(*map(info.get, ("seqlength", "imwidth", "imheight")))
        fps = as_fps(info.get("framerate"), "frameRate")
    inside, images = source.inventory.folder(folder), folder / info.get("imdir", "img1")
    videos = [*filter(is_video_name, inside.files)]
    origin: Origin
    if images.is_dir() and (names := numbered_images(images, source.inventory)):
        first = min(*names, 1)
        if gaps := [n for n in range(first, first + len(names)) if n not in names]:
            raise Error(f"{images}: image number {gaps[0]} is missing. Restore it.")
        origin = ListedFrames(str(images), tuple(names.values()), fps)
    elif len(videos) == 1:
        origin = MediaFile(str(folder / videos[0]))
    else:
        raise Error(f"{folder}: it has no frames in {images.name}, nor just one video. Add them.")
    if not truth:
        return Record(name, origin, Details())
    # Other datasets use this format with classes of their own.
    classes = _CLASSES if re.match(r"MOT\d\d-", info.get("name", folder.name)) else ()
    if labels:
        classes = tuple(map(str.strip, source.reader.text(labels).strip().splitlines()))
    return Record(name, origin, partial(_details, truth, fit, classes))


def _settings(text: str) -> Mapping[str, str]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string("\n".join(map(str.strip, text.splitlines())))
    except configparser.Error as error:
        raise Error(f"it is not an INI file ({error.message}). Correct it.") from None
    return {key: value for name in parser.sections() for key, value in parser[name].items()}


def _details(file: Path, fit: MadeFor, classes: tuple[str, ...], reader: TextReader) -> Details:
    objects: dict[int, Draft] = {}
    ignored: dict[int, set[int]] = {}
    for what, cells in _rows(file, reader):
        with about(f"{file}, {what}"):
            if len(cells) < 6:
                raise wrong("it", " ".join(cells), "frame, id, left, top, width and height")
            frame, number = as_integer(cells[0], "the frame") - 1, as_integer(cells[1], "the id")
            if frame < 0:
                raise wrong("the frame", frame + 1, "counted from 1")
            score = as_number(cells[6], "column 7") if cells[6:] else 1
            if score == 0:
                ignored.setdefault(number, set()).add(frame)
                continue
            confidence, category = None if abs(score) == 1 else score, None
            if len(cells) in (8, 9):  # With ten, the last three are a place in the world.
                if (kind := as_integer(cells[7], "the class")) >= 0:
                    named = classes[kind - 1] if 0 < kind <= len(classes) else kind
                    category = as_category(named, "the class")
                if cells[8:] and (visibility := as_number(cells[8], "the visibility")) >= 0:
                    confidence = visibility if confidence is None else confidence
            number, category = (-1, None) if number < 0 else (number, category)
            if number not in objects:
                objects[number] = new_object(None if number < 0 else number, category, file, fit)
            if (first := objects[number].category) != category:
                raise Error(f"id {number} is {category} here, and was {first}. Give them two ids.")
            objects[number].detections.append(sized_box(frame, cells[2:6], confidence, "the box"))
    for number, draft in objects.items():
        draft.detections = by_frame(draft.detections)
        draft.ignored_frames = sorted(ignored.get(number, set()) - {*frames_of(draft.detections)})
    if ignored:
        note_ignored(reader, str(file.parent.parent))
    return Details(drafts=[objects[number] for number in sorted(objects)])


def _rows(file: Path, reader: TextReader) -> Iterator[tuple[str, list[str]]]:
    columns = 0
    for number, line in enumerate(reader.lines(file), 1):
        line = line.replace('"', "").strip().rstrip(",; \t")
        # Between semicolons or tabs, a comma is a spreadsheet's decimal point.
        is_spread = line.count(";") + line.count("\t") >= 5
        cells = re.split(r"\s*[,;]\s*|\s+", line.replace(",", ".") if is_spread else line)
        is_title = not columns and sum(one.lstrip("+-")[:1].isdigit() for one in cells) < 4
        if line and line[0] != "#" and not is_title:
            if len(cells) != (columns := columns or len(cells)):
                raise Error(
                    f"{file}: line {number} has {len(cells)} columns, and those before it have "
                    f"{columns}. Give all the same."
                )
            yield f"line {number}", cells
    if not columns and any(map(str.strip, reader.lines(file))):
        raise Error(f"{file}: no line has a frame, an id and a box. Correct it, or empty it.")
