"""The one rule that tells a passing fault of storage from a lasting one, and the wait between."""

import errno
import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any, TypeVar

from wdsvid import watchdog
from wdsvid.errors import Error, MissingFileError, UnavailableError, counted
from wdsvid.redaction import redacted

Result = TypeVar("Result")

_log = logging.getLogger("wdsvid")

FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 20
LONGEST_TOLD_PAUSE = 600  # Rate limits are usually counted over five minutes at most.
_BAD_NAMES = errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP
_jitter = random.SystemRandom()  # So that ranks do not all come back at the same moment.


class Fault(Enum):
    MISSING = auto()
    REFUSED = auto()
    MISTAKEN = auto()  # The request can never work.
    PASSING = auto()


class StorageError(UnavailableError):
    """A request that was given up."""

    fault, cause = Fault.PASSING, ""


class _Interest(threading.local):
    """A thread that reads ahead stops retrying once its `lost` is set."""

    def __init__(self) -> None:
        self.lost = threading.Event()


interest = _Interest()


def fault_of(error: BaseException) -> Fault:
    """Each of fsspec's back ends has exceptions of its own, but most keep the HTTP status."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Fault.MISSING
    status = _status_of(error)
    if status in (404, 410):
        return Fault.MISSING
    is_forbidden = str(error).startswith("Forbidden")  # All that gcsfs says of a 403.
    is_unknown = "Credentials" in type(error).__name__
    if status in (401, 403) or isinstance(error, PermissionError) or is_forbidden or is_unknown:
        return Fault.REFUSED
    if status:
        return Fault.MISTAKEN if status < 500 and status not in (408, 429) else Fault.PASSING
    if isinstance(error, OSError):
        return Fault.MISTAKEN if error.errno in _BAD_NAMES else Fault.PASSING
    is_mistake = isinstance(error, TypeError | ValueError | NotImplementedError)
    return Fault.MISTAKEN if is_mistake else Fault.PASSING


def given_up(location: str, error: Exception, verb: str = "read", tries: int = 1) -> Error:
    fault = fault_of(error)
    if fault is Fault.MISSING:
        return MissingFileError(f"{location} does not exist. Check the path.")
    cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
    cause = " ".join(cause.removesuffix(": ").split())
    if fault is Fault.REFUSED:
        cause, remedy = f"access was refused: {cause}", "Check its rights, and your credentials."
    elif fault is Fault.MISTAKEN:
        remedy = "Check the path."
    elif (told := _told_pause(error)) > LONGEST_TOLD_PAUSE:
        cause += f"; it asks for a pause of {told:.0f} s, over the limit of {LONGEST_TOLD_PAUSE}"
        remedy = "Try again after that."
    else:
        remedy = "Check the storage, and try again."
    attempts = f" after {tries} tries" * (tries > 1)
    result = StorageError(f"cannot {verb} {location}{attempts} ({cause}). {remedy}")
    result.fault, result.cause = fault, cause
    return result


def retrying(
    request: Callable[[], Result],
    location: str,
    retries: int,
    verb: str = "read",
    progress: Callable[[], int] = int,
) -> Result:
    """Repeat `request` while its faults may pass. Failures count anew whenever `progress` grows."""
    failures = 0
    while True:
        watchdog.note_progress()
        before = progress()
        try:
            return request()
        except Error:
            raise
        except Exception as error:
            failures = 0 if progress() > before else failures + 1
            told = _told_pause(error)
            is_passing = fault_of(error) is Fault.PASSING
            if not is_passing or failures > retries or told > LONGEST_TOLD_PAUSE:
                cause = error if redacted(location) == location else None  # It would show the URL.
                raise given_up(location, error, verb, failures) from cause
            account = f"{location} after {counted(failures, 'failure')} ({error!r})"
            _log.info("retrying %s", redacted(account))
            usual = min(FIRST_PAUSE * 2 ** min(failures - 1, 16), _LONGEST_PAUSE) * bool(failures)
            if not _pause(told + usual * _jitter.uniform(0.5, 1)):
                raise UnavailableError(f"{location} is no longer wanted.") from error


def _pause(seconds: float) -> bool:
    """Return whether the result is still wanted. A packing worker that waits has not hung."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        watchdog.note_progress()
        if interest.lost.wait(min(left, 0.5)):
            return False
    return True


def _answers(error: BaseException | None) -> Iterator[Any]:
    """Whatever may hold the server's answer: the exception, and its or its causes' response."""
    yield error
    while error:
        response = getattr(error, "response", None)
        yield response.get("ResponseMetadata") if isinstance(response, dict) else response
        error = error.__cause__


def _field(answer: Any, *names: str) -> Iterator[Any]:
    return (answer.get(n) if isinstance(answer, dict) else getattr(answer, n, None) for n in names)


def _status_of(error: BaseException) -> int | None:
    for answer in _answers(error):
        for status in _field(answer, "status", "status_code", "HTTPStatusCode", "code"):
            if isinstance(status, int):
                return status if status >= 400 else None
    return None


def _told_pause(error: BaseException) -> float:
    """What a Retry-After header asks for, in seconds or as a date."""
    for answer in _answers(error):
        for headers in filter(None, _field(answer, "headers", "HTTPHeaders")):
            if text := str(headers.get("retry-after") or "").strip():
                with suppress(ValueError):
                    if text.isdecimal():
                        return float(text)
                    return max(0, parsedate_to_datetime(text).timestamp() - time.time())
    return 0
