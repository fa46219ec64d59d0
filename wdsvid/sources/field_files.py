"""Which files of a folder serve as fields, and so are neither samples nor left over.

Annotation JSONs are left to the workers, and are looked at here only where it can matter.
"""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from wdsvid.annotations.mask_files import MaskFiles
from wdsvid.errors import Error
from wdsvid.sources.companions import by_key, companions_of
from wdsvid.sources.names import FIELD_SUFFIXES, is_image_name
from wdsvid.sources.parsing.fields import files_named
from wdsvid.sources.parsing.sidecar import drafts_of
from wdsvid.sources.parsing.values import pop_key
from wdsvid.sources.peeking import each_of, json_if_it_has
from wdsvid.sources.record import Source
from wdsvid.storage.paths import path_of


def claim_fields(value: Any, folder: Path, source: Source) -> None:
    """Note the names of a `fields` value, and claim the files that it names."""
    source.field_names.update(value if isinstance(value, dict) else ())
    if source.inventory.tops:
        source.inventory.claimed.update(files_named(value, folder))


def claim_left_over(source: Source) -> None:
    """Call it when the records have been claimed."""
    claimed = source.inventory.claimed
    for path, folder in source.inventory.walk(source.path) if source.annotations else ():
        files = (f"{path}/{one}" for one in folder.files if one.lower().endswith(FIELD_SUFFIXES))
        if (folder.images and str(path) not in claimed) or not claimed.issuperset(files):
            _read(source.annotations, source)
            return


def fields_among(files: list[Path], folders: list[Path], source: Source) -> set[Path]:
    """Those of these videos, stills and frame folders that an annotation JSON names.

    One with a JSON to itself is a sample too, so two videos may name each other.
    """
    inventory = source.inventory
    if not source.options.companions or len(files) + len(folders) < 2:
        return set()
    beside = cache(lambda folder: by_key(inventory.folder(folder).files))
    sharers: dict[str, list[Path]] = defaultdict(list)
    for is_folder, paths in enumerate((files, folders)):
        for path in paths:
            name = companions_of(path.name, beside(path.parent), bool(is_folder)).annotations
            sharers[f"{path.parent}/{name}" if name else ""].append(path)
    bare = sharers.pop("", [])
    if not bare and all(len(paths) == 1 for paths in sharers.values()):
        return set()
    _read(sharers, source)
    named = set().union(*(source.named[json] for json in sharers))
    images = Counter(posixpath.dirname(one) for one in named if is_image_name(one))
    fields = {path for path in bare if str(path) in named}
    for path in set(bare).intersection(folders):  # Such as refs/001.jpg and refs/002.jpg.
        if 2 * images[str(path)] > sum(n for n, _ in inventory.folder(path).images.values()):
            fields.add(path)
    for json, paths in sharers.items():
        its = [path for path in paths if str(path) in source.named[json]]
        fields.update(its if len(its) < len(paths) else ())
    return fields


def _read(annotations: Collection[str], source: Source) -> None:
    unread = [one for one in annotations if one not in source.named]
    source.named.update(zip(unread, each_of(partial(_named_in, source), unread), strict=True))


def _named_in(source: Source, json: str) -> Collection[str]:
    # Masks matter only where every image would be a still.
    keys = ("fields", "masks") if source.options.images else ("fields",)
    folder, content = path_of(json).parent, json_if_it_has(keys, json, source.reader)
    masks = _masks(pop_key(content, "tracks"), folder) if source.options.images else ()
    claim_fields(fields := pop_key(content, "fields"), folder, source)
    return {*files_named(fields, folder), *masks} or ()


def _masks(tracks: Any, folder: Path) -> Iterable[str]:
    with suppress(Error):
        for draft in drafts_of(tracks, folder, ""):
            if isinstance(draft.masks, MaskFiles):
                yield from (str(path_of(str(folder / name))) for _, name in draft.masks.rows)
