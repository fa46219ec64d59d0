"""Quick looks into the files beside videos, while planning. Workers report what is wrong."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from wdsvid.errors import Error
from wdsvid.sources.parsing.text import LARGEST_TEXT, TextReader
from wdsvid.sources.parsing.values import as_object
from wdsvid.storage.locations import is_url
from wdsvid.storage.paths import input_bytes, path_of, reading
from wdsvid.storage.ranges import chunks

Result = TypeVar("Result")

_CONCURRENT_READS = 32


def each_of(look: Callable[[str], Result], locations: Sequence[str]) -> list[Result]:
    if not (locations and is_url(locations[0])):
        return [*map(look, locations)]
    with ThreadPoolExecutor(_CONCURRENT_READS) as pool:
        return [*pool.map(look, locations)]


def json_if_it_has(keys: Sequence[str], location: str, reader: TextReader) -> dict[str, Any]:
    """Empty if no such key is in its bytes. Searching them costs far less than parsing."""
    words, text = [f'"{key}"'.encode() for key in keys], b""
    with suppress(Error), reading(location):
        data = input_bytes(location)
        for chunk in chunks(data) if data.size <= LARGEST_TEXT else ():
            text = text[-16:] + chunk.replace(b"\0", b"").lower()  # UTF-16 has NULs between.
            if any(word in text for word in words):
                return as_object(reader.json(path_of(location)), "its content")
    return {}


def has_words(location: str, wanted: Sequence[str | tuple[str, ...]]) -> bool:
    """Whether it is a JSON object that, without its spaces, has each word, or one of each tuple."""
    left, text = [(one,) if isinstance(one, str) else one for one in wanted], b""
    with suppress(Error), reading(location):
        for number, chunk in enumerate(chunks(input_bytes(location))):
            text = text[-64:] + chunk.translate(None, b"\0 \t\r\n\xef\xbb\xbf\xfe\xff")
            if not number and not text.startswith(b"{"):
                break
            left = [words for words in left if not any(one.encode() in text for one in words)]
            if not left:
                return True
    return False
