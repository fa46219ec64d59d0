"""Paths and URLs, and sizes as people write them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from wdsvid.errors import UsageError

Location = str | os.PathLike[str]
Locations = Location | Iterable[Location]

_PATH_LAST = re.compile(r"(\w+://)(::.+?)!(?:/(.*))?")
_POWERS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


def as_locations(given: Locations) -> list[str]:
    many = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(location) for location in many]


def is_url(location: str) -> bool:
    return "://" in location


def is_http(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def is_chained(url: str) -> bool:
    """Whether fsspec is to open it through another file system. Any other "::" is in a name."""
    return bool(re.search(r"^\w+::|::\w+://|^(zip|tar)://.*::", url))


def path_last(url: str) -> str:
    """`zip://a::b.zip` as `zip://::b.zip!/a`, so that names are joined to its end."""
    match = re.fullmatch(r"(\w+://)(.*?)(::.+)", url) if is_chained(url) else None
    if not match or _PATH_LAST.fullmatch(url):
        return url
    return f"{match[1]}{match[3]}!/{match[2].strip('/')}".rstrip("/")


def path_first(url: str) -> str:
    """As fsspec takes it."""
    match = _PATH_LAST.fullmatch(url)
    return f"{match[1]}{match[3] or ''}{match[2]}" if match else url


def absolute(location: str) -> str:
    """Return a form of `location` that still holds after the working directory changes."""
    return location.rstrip("/") if is_url(location) else str(Path(location).expanduser().absolute())


def split(location: str) -> tuple[str, str]:
    """Return the folder and the file name."""
    if is_url(location):
        folder, _, name = location.rpartition("/")
        return folder, name
    return str(Path(location).parent), Path(location).name


def parse_size(size: int | str, name: str) -> int:
    match = re.fullmatch(
        r"(\d{1,18}(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i)?)?b?", str(size).strip().lower()
    )
    size_bytes = match and int(float(match[1]) * (1024 if match[3] else 1000) ** _POWERS[match[2]])
    if not size_bytes:
        raise UsageError(f"{name} is {size!r}; give one such as 1GB, 500MB or 64MiB.")
    return size_bytes
