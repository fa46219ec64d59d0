"""A tar's samples, from its headers alone."""

import posixpath
import tarfile
from collections.abc import Iterator

from wdsvid import watchdog
from wdsvid.errors import Error
from wdsvid.storage.ranges import Bytes, File, FileBytes, as_file

Places = dict[str, tuple[int, int]]  # Each member's offset and size, by suffix.

_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_MOST_PADDING = 1 << 20


def members_at(file: File, places: Places) -> dict[str, Bytes]:
    return {suffix: FileBytes(file, *place) for suffix, place in places.items()}


def tar_samples(data: Bytes) -> Iterator[tuple[str, Places]]:
    """Yield each whole sample. Unlike tarfile, raise at the end if the tar is cut or damaged."""
    if data.read(0, min(data.size, 8)).startswith(_COMPRESSED):
        raise Error("it is compressed. Decompress it to a plain tar first.")
    key, places, end = "", Places(), 0
    try:
        for name, place, end in _members(data):  # noqa: B007 - The last end is checked below.
            folder, slash, name = name.rpartition("/")
            stem, _, suffix = name.partition(".")
            if place and stem and suffix:
                if places and (folder + slash + stem != key or suffix in places):
                    yield key, places
                    places = {}
                key = folder + slash + stem
                places[suffix] = place
    except tarfile.TarError:
        end = data.size
    if end + tarfile.BLOCKSIZE > data.size or any(data.read(end, end + tarfile.BLOCKSIZE)):
        where = f"in or after sample {key}" if key else "at its start"
        raise Error(f"the tar is truncated or damaged {where}. Copy or download it again.")
    if places:
        yield key, places


def _members(data: Bytes) -> Iterator[tuple[str, tuple[int, int] | None, int]]:
    """Each name, the place of its content, and where it ends. Also of tars joined by `cat`."""
    file, places = as_file(data), Places()
    while True:
        end = file.tell()
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                watchdog.note_progress()
                name, end = member.name.removeprefix("./"), tar.offset
                above = posixpath.dirname(name) if member.issym() else ""
                place = places.get(posixpath.normpath(posixpath.join(above, member.linkname)))
                if member.isfile():
                    place = places[name] = member.offset_data, member.size
                yield name, place, end
        after = data.read(min(end, data.size), min(end + _MOST_PADDING, data.size))
        start = (len(after) - len(after.lstrip(b"\0"))) // tarfile.BLOCKSIZE * tarfile.BLOCKSIZE
        if not start or after[start + 257 : start + 262] != b"ustar":
            return
        file.seek(end + start)
