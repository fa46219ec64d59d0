"""The exceptions that wdsvid raises."""

import logging
import re
from collections.abc import Collection
from importlib import import_module
from typing import Any

from wdsvid.redaction import redacted

# Controls but the line feed, other line breaks, overrides of direction, and stray bytes.
_UNSHOWABLE = re.compile(r"[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

SKIP_REMEDY = (
    "A Loader leaves such videos out, and so does dataset.stream(pipeline=...); under stock "
    "webdataset, pass handler=wdsvid.warn_and_skip to .map()."
)


class Error(Exception):
    """Something is wrong with the data.

    The message names the file, or the shard and key, and gives the cause and the remedy.
    """

    def __str__(self) -> str:
        return redacted(super().__str__())


class UsageError(Error, ValueError):
    """An argument or the order of a pipeline is wrong, whatever the data.

    It is both an `Error` and a `ValueError`. Neither `on_error="skip"` nor `warn_and_skip` passes
    over it.
    """


class MissingFileError(Error):
    pass


class UnreadableError(Error):
    """One input cannot be read, though its storage is in order."""

    is_lasting = True


class UnavailableError(Error):
    """Storage cannot be read just now, which says nothing about the data."""


class Outage(Exception):
    """Storage has failed under a pack. It is no `Error`, so that nothing takes it for a bad input.

    `pack` raises it again as an `UnavailableError`.
    """


def warn_and_skip(error: Exception) -> bool:
    """A webdataset handler that logs a sample that is damaged or unsuitable, and goes on at once.

    Give it as the `handler` of `map` or of `Dataset.stream`. Unlike `webdataset.warn_and_continue`,
    it does not sleep.

    Args:
        error: The exception that webdataset caught. It is raised again if skipping would not help:
            for a wrong pipeline, storage that is down, or anything but a `wdsvid.Error`.

    Returns:
        True, which tells webdataset to go on.
    """
    if not isinstance(error, Error) or isinstance(error, UsageError | UnavailableError):
        raise error
    logging.getLogger("wdsvid").warning("wdsvid skipped %s", str(error).replace(SKIP_REMEDY, ""))
    return True


class about:
    """Put `subject` in front of the message of any `Error` raised inside.

    It is entered many times for each sample, and a class costs a third of what a generator does.
    """

    def __init__(self, subject: object) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, Error) and not str(error).startswith(redacted(f"{self._subject}: ")):
            error.args = (f"{self._subject}: {error}",)


def require(module: str, extra: str) -> Any:
    """Import an optional dependency."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UsageError(
            f"this needs {module}, which cannot be imported ({error}). Install wdsvid with its "
            f"`{extra}` extra."
        ) from error


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """File names can hold escape sequences and bytes that are not text."""
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """For a terminal, on which a file's name must not start a line of its own."""
    return printable(text).replace("\n", "\\n")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{name} is {value!r}; choose one of {', '.join(map(repr, choices))}.")


def check_integer(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < minimum:
        raise UsageError(f"{name} is {value!r}; give a whole number of at least {minimum}.")


def check_pair(name: str, value: object) -> None:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise UsageError(f"{name} is {value!r}; give a pair of numbers.")


def check_probability(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise UsageError(f"{name} is {value!r}; give a number from 0 to 1.")
