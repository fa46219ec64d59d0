"""From sources to records: choosing each one's layout, and accounting for its files."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from wdsvid.errors import Error, MissingFileError, UsageError, check_choice
from wdsvid.redaction import redacted
from wdsvid.shards.dataset import Dataset, subset_of
from wdsvid.sources.classes import in_split
from wdsvid.sources.companions import Attacher
from wdsvid.sources.field_files import claim_left_over, fields_among
from wdsvid.sources.field_joining import join_field
from wdsvid.sources.frame_folders import check_template
from wdsvid.sources.inventory import Inventory
from wdsvid.sources.joining import Role, join
from wdsvid.sources.layouts import (
    coco,
    consisid,
    datasets,
    davis,
    folder,
    indexed,
    lists,
    manifest,
    mot,
    panda,
    python_records,
    sav,
    tars,
)
from wdsvid.sources.names import is_image_name, is_video_name, joined, name_below
from wdsvid.sources.origins import PackedSample
from wdsvid.sources.parsing.columns import check_columns
from wdsvid.sources.parsing.list_lines import FORMS
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.record import Found, Options, Record, Source
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import forget_listings, path_of, reading, stamp_of

# The most specific first.
LAYOUTS = {
    "consisid": consisid,
    "coco": coco,
    "mot": mot,
    "sav": sav,
    "davis": davis,
    "manifest": manifest,
    "list": lists,
    "lmdb": lists,
    "webdataset": tars,
    "panda": panda,
    "folder": folder,
    "classes": folder,
}
_MOST_NAMES = 20  # Of fields, in the summary.


def find_inputs(sources: Any, options: Options) -> Found:
    """Everything in `sources`, which are paths or records, named from the root that they share."""
    if options.layout is not None:
        check_choice("layout", options.layout, LAYOUTS)
    if options.list_form is not None:
        check_choice("list_form", options.list_form, FORMS)
    check_columns(options.columns)
    check_template(options.image_tmpl)
    is_one = isinstance(sources, str | PathLike | Mapping | Dataset)
    given = iter([sources] if is_one else sources)
    if (first := next(given, None)) is None:
        raise UsageError("there are no sources. Give at least one folder, video, list or record.")
    inventory = Inventory(options.output, options.fields)
    if first is sources and isinstance(first, Dataset):
        findings = [datasets.find(subset_of(first))]
    elif isinstance(first, Mapping):
        findings = [python_records.find(chain([first], given), options, inventory)]
    else:
        paths = [*map(_as_path, (first, *given))]
        # A pattern such as *.mp4 also names the files that serve as fields.
        files = [one for one in paths if is_video_name(one.name) or is_image_name(one.name)]
        source = Source(paths[0], options, inventory, TextReader(options.encoding))
        fields = fields_among(files, [], source)
        findings = [_find_at(one, options, inventory) for one in paths if one not in fields]
    if len({tuple(one.classes) for one in findings if one.classes}) > 1:
        raise Error(
            "the sources have different class folders, so their labels would disagree. Pack them "
            "as one tree, or use --layout folder."
        )

    if len({one.split for one in findings if one.split}) > 1:
        for one in findings:
            if one.split:
                one.records = map(partial(in_split, split=one.split), one.records)

    found = Found(_shared_root([one.root for one in findings if one.root]))
    found.classes = max((one.classes for one in findings), key=len)
    found.records = chain.from_iterable(_renamed(one, found) for one in findings)
    roles: tuple[Role, ...] = ("flow", "sound")
    for role in roles:
        if getattr(options, role):
            found.records = join(found.records, role, options, inventory, found.notes)
    for option in options.fields:
        found.records = join_field(found.records, option, inventory, found.notes)
    found.records = _accounted(found.records, found, findings, inventory)
    return found


def _accounted(
    records: Iterable[Record], whole: Found, findings: list[Found], inventory: Inventory
) -> Iterator[Record]:
    """When the last record has gone by, the notes say what is left."""
    for record in records:
        if inventory.tops:
            inventory.claimed.update(getattr(one, "location", "") for one in record.origins)
        yield record._replace(name=redacted(record.name)) if "://" in record.name else record
    for one in findings:
        whole.refusals += one.refusals
        whole.notes += one.notes
        whole.tally.add_all(one.tally)
    kinds, whole.unclaimed_pngs = inventory.unclaimed()
    whole.tally.add_all(kinds)
    whole.notes[:] = map(redacted, [*whole.tally.sentences(), *whole.notes])


def _as_path(source: object) -> Path:
    if not isinstance(source, str | PathLike):
        raise UsageError(
            f"a source is a {type(source).__name__}. Give paths, dicts or one Dataset."
        )
    return path_of(fspath(source))


def _find_at(path: Path, options: Options, inventory: Inventory) -> Found:
    with reading(path):
        forget_listings(path)
        if not path.exists():
            with suppress(MissingFileError, FileNotFoundError):
                stamp_of(str(path))  # It says if the cause is another.
            raise Error(f"{path}: there is no such file or folder. Check the path.")
        source = Source(path, options, inventory, TextReader(options.encoding))
        inventory.tops += [path] * source.is_folder
        if not options.layout and indexed.recognises(source):
            return indexed.find(source)
        for name, module in LAYOUTS.items():
            if name == options.layout or (not options.layout and module.recognises(source)):
                found: Found = module.find(source)
                found.records = _completed(found.records, found, source)
                return found
    raise Error(
        f"{path}: it is not a video, an image, a folder, a manifest, a list or a tar. Give one of "
        f"those, or name its layout with --layout ({', '.join(LAYOUTS)})."
    )


def _completed(records: Iterable[Record], found: Found, source: Source) -> Iterator[Record]:
    if not source.is_folder:
        source.inventory.reserved.add(str(source.path))
    yield from (
        Attacher(source, found.tally).attach(records) if source.options.companions else records
    )
    if source.is_folder:
        claim_left_over(source)
    names = sorted(source.field_names.union(one.name for one in source.options.fields))
    shown = ", ".join(names[:_MOST_NAMES]) + ", ..." * (len(names) > _MOST_NAMES)
    fields = f", with the field{'s' * (len(names) > 1)} {shown}" if names else ""
    found.tally.add(f"Read {{source}}, as {found.reading}{fields}.", source.path)
    for file, kind in source.reader.notes.items():
        found.tally.add(kind, file)


def _shared_root(roots: list[Path]) -> Path | None:
    shared = (one for root in roots[:1] for one in (root, *root.parents))
    return next((one for one in shared if all(one in (r, *r.parents) for r in roots)), None)


def _renamed(one: Found, whole: Found) -> Iterable[Record]:
    if one.root is None or one.root == whole.root:
        return one.records
    above = name_below(one.root, whole.root) if whole.root else str(one.root)

    def renamed(record: Record) -> Record:
        name = joined(above, record.name)
        name = name if is_url(name) else posixpath.normpath(name)
        return record if isinstance(record.origin, PackedSample) else record._replace(name=name)

    return map(renamed, one.records)
