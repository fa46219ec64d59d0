"""Reading text and JSON as people save them."""

import codecs
import io
import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import chardet

from wdsvid.errors import Error, UsageError, about
from wdsvid.sources.parsing.values import too_deep
from wdsvid.storage.paths import read_file, reading

LARGEST_TEXT = 1 << 30
LONGEST_LINE = 1 << 28

_DETECTED_BYTES = 32 << 20  # Of a file that is read by line, and so may be larger than memory.
# With more candidates, short Western texts are misread.
_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 gb18030 cp932 cp949"
_NO_ROOM = "it is too large for the memory. Allow more, or make it smaller."


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise UsageError(f"encoding is {encoding!r}; give one such as utf-8 or cp1251.") from None


class TextReader:
    """`notes` says, by file, what was doubtful, as a kind for a `Tally`."""

    def __init__(self, encoding: str | None = None) -> None:
        self.notes: dict[str, str] = {}
        self._encoding = encoding
        self._detected: dict[Path, str] = {}  # A manifest is opened several times.

    def decode(self, data: bytes, name: object) -> str:
        with _within_memory():
            encoding = self._encoding_of(data, name)
            text = io.TextIOWrapper(io.BytesIO(data), encoding, "replace").read()
            return self._checked(text, encoding, name)

    def text(self, path: Path) -> str:
        with about(path), _within_memory():
            return self.decode(read_file(path, LARGEST_TEXT), path)

    def json(self, path: Path) -> Any:
        with about(path):
            return parse_json(self.text(path))

    def lines(self, path: Path) -> Generator[str, None, None]:
        with about(path), reading(path), path.open("rb") as file:
            if path not in self._detected:
                self._detected[path] = self._encoding_of(file.read(_DETECTED_BYTES), path)
                file.seek(0)
            text = io.TextIOWrapper(file, encoding := self._detected[path], "replace")
            for line in iter(partial(text.readline, LONGEST_LINE), ""):
                if len(line) == LONGEST_LINE:
                    raise Error(f"a line is over the limit of {LONGEST_LINE >> 20} MiB. Check it.")
                yield line if line.isascii() else self._checked(line, encoding, path)

    def _encoding_of(self, data: bytes, name: object) -> str:
        if self._encoding:
            return self._encoding
        found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS.split())
        encoding = codecs.lookup(found["encoding"] or "utf-8").name
        if encoding.startswith(("ascii", "utf-8")):
            return "utf-8"
        self.notes[str(name)] = (
            f"Read as {encoding}, not UTF-8: {{file}}. --encoding names another."
        )
        return encoding

    def _checked(self, text: str, encoding: str, name: object) -> str:
        if "\N{REPLACEMENT CHARACTER}" in text:
            self.notes[str(name)] = (
                f"Some characters are lost, or are not {encoding}, in {{file}}. --encoding names "
                "another encoding."
            )
        return text.removeprefix("\N{BYTE ORDER MARK}")


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise Error(_NO_ROOM) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, value in pairs:
            if fields[key] is not value and fields[key] != value:
                raise Error(f"the key {key!r} has two values in one object. Keep one.")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def parse_json(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise too_deep() from None
    except MemoryError:
        raise Error(_NO_ROOM) from None
    except ValueError as error:
        raise Error(f"it is not valid JSON ({error}). Correct it.") from error
