"""A tar's samples, from its headers alone."""

import tarfile
from collections.abc import Iterator

from wdsvid import watchdog
from wdsvid.errors import Error
from wdsvid.storage.ranges import Bytes, File, FileBytes, as_file

Places = dict[str, tuple[int, int]]  # Each member's offset and size, by suffix.

_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def members_at(file: File, places: Places) -> dict[str, Bytes]:
    return {suffix: FileBytes(file, *place) for suffix, place in places.items()}


def tar_samples(data: Bytes) -> Iterator[tuple[str, Places]]:
    """Yield each whole sample. Unlike tarfile, raise at the end if the tar is cut or damaged."""
    if data.read(0, min(data.size, 8)).startswith(_COMPRESSED):
        raise Error("it is compressed. Decompress it to a plain tar first.")
    key, places, end = "", Places(), 0
    try:
        with tarfile.open(fileobj=as_file(data), mode="r:") as tar:
            for member in tar:
                watchdog.note_progress()
                folder, slash, name = member.name.removeprefix("./").rpartition("/")
                stem, _, suffix = name.partition(".")
                if member.isfile() and stem and suffix:
                    if places and folder + slash + stem != key:
                        yield key, places
                        places = {}
                    key = folder + slash + stem
                    places[suffix] = member.offset_data, member.size
                end = tar.offset
    except tarfile.TarError:
        pass  # The check below says where.
    if end + tarfile.BLOCKSIZE > data.size or any(data.read(end, end + tarfile.BLOCKSIZE)):
        where = f"in or after sample {key}" if key else "at its start"
        raise Error(f"the tar is truncated or damaged {where}. Copy or download it again.")
    if places:
        yield key, places
