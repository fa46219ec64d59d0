"""Which images of a folder are samples of their own."""

import codecs
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from unicodedata import normalize

from wdsvid.errors import Error
from wdsvid.sources.companions import by_key, companions_of
from wdsvid.sources.inventory import Folder
from wdsvid.sources.names import is_image_name
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.parsing.values import as_object, is_only_numbers, pop_key
from wdsvid.sources.peeking import each_of, json_if_it_has
from wdsvid.sources.record import Source

HEAD_BYTES = 4096  # They tell a caption from numbers.


def stills_in(source: Source, videos: Iterable[Path]) -> Iterator[Path]:
    """Those with a caption, or with `--images` all. One named after a video is its thumbnail."""
    options, inventory = source.options, source.inventory
    taken = {_nfc(f"{one.parent}/{name}") for one in videos for name in (one.name, one.stem)}
    for path, folder in inventory.walk(source.path):
        beside = by_key(folder.files)
        texts = [name for name in beside if name.endswith((".txt", ".json"))]
        if not (options.images or texts):
            continue
        below = (path / name for name in folder.subfolders)
        frames = {_nfc(str(one)) for one in below if _is_video(inventory.folder(one), source)}
        listed = (
            _listed(path / beside["captions.json"], source) if "captions.json" in beside else ()
        )
        # Numbered images were only counted, so their names take another listing.
        may_be_stills = options.images or listed or any(map(_has_digit, texts))
        are_needed = folder.images and may_be_stills and not options.image_tmpl
        images = [
            location
            for name in (inventory.names_in(path) if are_needed else folder.files)
            if is_image_name(name)
            and name[0] != "."
            and _nfc(location := f"{path}/{name}") not in taken
            and (stem := _nfc(posixpath.splitext(location)[0])) not in taken
            and stem not in frames
            and not inventory.is_field(location, source.path)
        ]
        if not options.images:
            verdicts = each_of(partial(_is_captioned, source, beside, listed), images)
            images = [one for one, is_still in zip(images, verdicts, strict=True) if is_still]
        yield from (path / posixpath.basename(one) for one in images)


def is_caption(head: bytes) -> bool:
    """Whether a text file that begins so is one. YOLO's labels are numbers, or nothing."""
    if len(head) >= HEAD_BYTES:
        head = head.rstrip(b"eE+-.\0")  # It may end inside a number.
    for mark in codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE:
        head = head.removeprefix(mark)
    return not is_only_numbers(head.replace(b"\0", b"").decode(errors="replace"))


def _is_video(folder: Folder, source: Source) -> bool:
    if source.options.image_tmpl:
        return bool(folder.images)
    return folder.has_frames and not source.options.images


def _nfc(name: str) -> str:
    return normalize("NFC", name)


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))


def _listed(file: Path, source: Source) -> set[str]:
    with suppress(Error):
        names = as_object(source.reader.json(file), "it")
        return {_nfc(name) for name in names if is_image_name(name)}
    return set()


def _is_captioned(
    source: Source, beside: dict[str, str], listed: Iterable[str], location: str
) -> bool:
    folder, _, name = location.rpartition("/")
    text, json, _ = companions_of(name, beside)
    if _nfc(name) in listed:
        return True
    if text:
        file = MediaFile(f"{folder}/{text}")
        # One that cannot be read counts, so that its image is refused by name.
        if is_caption(head) if (head := file.head(HEAD_BYTES)) else file.size():
            return True
    content = json_if_it_has(["caption"], f"{folder}/{json}", source.reader) if json else {}
    return bool(pop_key(content, "caption"))
