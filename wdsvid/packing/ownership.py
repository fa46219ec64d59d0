"""What wdsvid may delete or replace: only what it recorded writing, and only by something whole.

A shard is on record in a manifest, or in the index that is written before it. A preview ends with
a digest of itself. A new shard whose place is taken waits in the state folder, until all are made.
The tar of a shard's fields is treated as a shard is, and takes its place just before it.
A foreign tar is never wdsvid's, though an index bears its name.
"""

import hashlib
import os
import secrets
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from wdsvid.errors import Error, UnavailableError
from wdsvid.packing.output import SHARD_NAME, STATE_FOLDER, Output
from wdsvid.shards.format.blocks import INDEX_SUFFIX, index_name
from wdsvid.shards.format.field_lookup import FIELDS_FOLDER, fields_location
from wdsvid.shards.format.fields_tar import FieldsIndex, FieldsTar, TarFile
from wdsvid.shards.format.index import Index
from wdsvid.shards.format.manifest import MANIFEST_NAME, Shard, read_manifest
from wdsvid.storage.store import Store

_SEAL = b"<!-- wdsvid preview %b -->\n"
_SEAL_BYTES = len(_SEAL % bytes(64))


def listed_shards(output: Output) -> dict[str, Shard] | None:
    """By name. None if there is no manifest that can be read."""
    try:
        shards = read_manifest(output.location, Store())
    except UnavailableError:
        raise
    except Error:
        return None
    return {one.location.removeprefix(f"{output.location}/"): one for one in shards}


def with_fields(shards: Collection[str]) -> list[str]:
    return [*shards, *map(fields_location, shards)]


def _shard_of(name: str) -> str:
    return name.removeprefix(f"{FIELDS_FOLDER}/")


def replaceable(output: Output, unfinished: Collection[str], *, overwriting: bool) -> list[str]:
    """The shards that a new pack may do away with.

    They are those of the `unfinished` pack that it follows, and with `overwriting` the dataset's.
    """
    listed = listed_shards(output)
    names = {
        name.removesuffix(INDEX_SUFFIX) + ".tar" * name.endswith(INDEX_SUFFIX)
        for name in output.files_and_fields()
    }

    def is_ours(name: str) -> bool:
        if not SHARD_NAME.fullmatch(shard := _shard_of(name)):
            return False
        if listed is not None and shard in listed:
            is_listed = name == shard or listed[shard].fields is not None
            return overwriting and (is_listed or is_indexed(output, name))
        is_wanted = shard in unfinished or (overwriting and listed is None)
        return is_wanted and is_indexed(output, name)

    return sorted(filter(is_ours, names))


def is_indexed(output: Output, name: str) -> bool:
    """Whether an index of wdsvid's describes this tar, or is all that is left of it."""
    index = _index_of(output, name)
    return index is not None and output.size_of(name) in (None, index.filesize)


def check_free(output: Output, names: Iterable[str], own: Collection[str]) -> None:
    for name in sorted(set(names).intersection(output.files_and_fields()).difference(own)):
        raise in_the_way(output, name)


def in_the_way(output: Output, name: str) -> Error:
    if is_indexed(output, name) and name != _shard_of(name):
        return Error(
            f"{output.location}/{name} already exists, and holds the fields of a shard that is "
            "gone. Choose another folder, or move it away."
        )
    if is_indexed(output, name):
        return Error(
            f"{output.location}/{name} already exists, and is not in a manifest. Choose another "
            "folder, move it away, or make it part of a dataset with `wdsvid index`."
        )
    return Error(
        f"{output.location}/{name} already exists, and wdsvid has no record of writing it, so it "
        "is never replaced. Choose another folder, or move it away."
    )


def staged(name: str) -> str:
    return f"{STATE_FOLDER}/{name.replace('/', '-')}"


def is_present(output: Output, shard: Shard, is_staged: bool) -> bool:
    """Whether a shard that was written is still there, waiting or in its place."""
    return all(_is_present(output, *one, is_staged) for one in shard.tars.items())


def _is_present(output: Output, name: str, tar: TarFile, is_staged: bool) -> bool:
    index = index_name(name)
    if is_staged and output.size_of(staged(name)) == tar.size:
        return output.has(staged(index)) or _has_index_of(output, name, tar)
    if is_staged and (output.has(staged(index)) or not _has_index_of(output, name, tar)):
        return False
    return output.size_of(name) == tar.size and output.has(index)


def swap(
    output: Output,
    waiting: list[str],
    own: Collection[str],
    kept: Collection[str],
    *,
    overwriting: bool,
) -> None:
    """Put the `waiting` shards in their places, and remove the `own` ones that are not `kept`.

    It can be stopped anywhere, and done again.
    """
    for name in set(waiting).intersection(output.files_and_fields()).difference(own):
        if output.has(staged(index_name(name))) and not is_indexed(output, name):
            raise in_the_way(output, name)
    if overwriting:
        output.remove(MANIFEST_NAME)
    for name in waiting:
        for one in (index_name(name), name):
            if output.has(staged(one)):
                output.move(staged(one), one)
    for name in sorted(set(own).difference(kept)):
        output.remove(name)
        output.remove(index_name(name))
        if name != _shard_of(name):
            output.remove_empty_fields_folder()


def _index_of(output: Output, name: str) -> Index | FieldsIndex | None:
    try:
        if name != _shard_of(name):
            return FieldsIndex(FieldsTar(f"{output.location}/{name}"))
        index = Index(f"{output.location}/{name}", Store(), lazily=True)
        return None if index.foreign and name.endswith(".tar") else index
    except UnavailableError:
        raise
    except Error:
        return None


def is_as_listed(output: Output, shard: Shard) -> bool:
    """Whether the shard's files are there, with their own indexes."""
    return all(
        output.size_of(name) == tar.size and _has_index_of(output, name, tar)
        for name, tar in shard.tars.items()
    )


def _has_index_of(output: Output, name: str, tar: TarFile) -> bool:
    index = _index_of(output, name)
    return index is not None and index.sha256 == tar.sha256


def save_preview(path: Path, write: Callable[[IO[bytes]], object], overwrite: bool) -> None:
    """Replace nothing but an earlier preview that is unchanged, unless told to `overwrite`."""
    if path.exists() and path.stat().st_size and not (overwrite or _is_sealed(path)):
        raise Error(
            f"{path}: it already exists, and is no preview of wdsvid's. Choose another name, or "
            "give --overwrite (from Python, overwrite=True)."
        )
    draft = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with draft.open("w+b") as file:
            write(file)
            file.seek(0, os.SEEK_END)
            if path.suffix.lower() == ".mp4":  # Players pass over a box of this kind.
                file.write((8 + _SEAL_BYTES).to_bytes(4, "big") + b"free")
            file.write(_seal(file, file.tell()))
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def _is_sealed(path: Path) -> bool:
    with path.open("rb") as file:
        size = file.seek(max(0, path.stat().st_size - _SEAL_BYTES))
        ending = file.read()
        return ending.startswith(_SEAL.partition(b"%")[0]) and ending == _seal(file, size)


def _seal(file: IO[bytes], size: int) -> bytes:
    file.seek(0)
    digest = hashlib.sha256()
    while piece := file.read(min(1 << 20, size - file.tell())):
        digest.update(piece)
    return _SEAL % digest.hexdigest().encode()
