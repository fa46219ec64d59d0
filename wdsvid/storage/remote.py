"""Ranged reads through fsspec, with time-outs, and retries that continue at the byte reached."""

import asyncio
import logging
import random
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from fsspec.core import url_to_fs

from wdsvid.errors import MissingFileError, UnavailableError, UsageError
from wdsvid.storage.forking import guard_forks
from wdsvid.storage.store import interest

_log = logging.getLogger("wdsvid")

_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
_PIECE = 2 << 20  # Where a failed request yields nothing, this is the most that is fetched again.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 20
_jitter = random.SystemRandom()  # So that ranks do not all come back at the same moment.

guard_forks()


def read_url(
    url: str, start: int, stop: int | None, options: Mapping[str, Any], timeout: float, retries: int
) -> bytes:
    filesystem, path = open_filesystem(url, options)
    fetch = _fetch_http if url.startswith(("http://", "https://")) else _fetch_pieces
    received, failures = bytearray(), 0
    while stop is None or start + len(received) < stop:
        reached = len(received)
        try:
            fetch(filesystem, path, start + reached, stop, timeout, received)
            break
        except FileNotFoundError as error:
            raise MissingFileError(f"{url} does not exist. Check the address.") from error
        except Exception as error:  # Each of fsspec's back ends has exceptions of its own.
            cause = f"{type(error).__name__}: {error}".removesuffix(": ")
            if _is_final(error):
                remedy = "Check the address, and the credentials in storage_options."
                raise UnavailableError(f"cannot read {url} ({cause}). {remedy}") from error
            failures = 0 if len(received) > reached else failures + 1
            if failures > retries:
                raise UnavailableError(
                    f"cannot read {url} after {failures} tries ({cause}). Check the server, or "
                    "raise the dataset's `timeout` or `retries`."
                ) from error
            _log.info("retrying %s at byte %d (%s)", url, start + len(received), cause)
            if failures:
                pause = min(_FIRST_PAUSE * 2 ** min(failures - 1, 16), _LONGEST_PAUSE)
                if interest.lost.wait(pause * _jitter.uniform(0.5, 1)):
                    raise UnavailableError(f"{url} is no longer wanted.") from error
    return bytes(received)


def open_filesystem(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """fsspec keeps one instance for each process, which is what makes this safe across a fork."""
    try:
        filesystem, path = url_to_fs(url, **options)
    except ImportError as error:
        extra = _EXTRAS.get(url.partition("://")[0])
        remedy = f"Install wdsvid with its `{extra}` extra." if extra else error
        raise UsageError(f"cannot open {url}: a package is missing. {remedy}") from error
    except (TypeError, ValueError) as error:
        raise UsageError(f"cannot open {url} ({error}). Check the address and options.") from error
    return filesystem, path


def _is_final(error: Exception) -> bool:
    """Whether trying again is pointless."""
    status = getattr(error, "status", None)
    if isinstance(status, int):
        return 400 <= status < 500 and status not in (408, 429)
    is_mistake = isinstance(error, PermissionError | IsADirectoryError | TypeError | ValueError)
    return is_mistake or "Credentials" in type(error).__name__


def _fetch_pieces(
    filesystem: Any, path: str, start: int, stop: int | None, timeout: float, received: bytearray
) -> None:
    if getattr(filesystem, "async_impl", False):
        cat = partial(filesystem.cat_file, path, timeout=timeout)
    else:  # These keep their own time-outs, and by default read megabytes ahead.
        cat = partial(filesystem.cat_file, path, cache_type="none")
    if stop is None:
        received += cat(start=start or None)
        return
    for first in range(start, stop, _PIECE):
        last = min(first + _PIECE, stop)
        piece = cat(start=first, end=last)  # By keyword: s3fs's second argument is a version.
        if len(piece) > last - first:  # The range was ignored, and this is the whole file.
            received += piece[first:stop]
            return
        received += piece
        if len(piece) < last - first:
            return


def _fetch_http(
    filesystem: Any, url: str, start: int, stop: int | None, timeout: float, received: bytearray
) -> None:
    """fsspec's own read cannot say how far it got, or whether the server honoured the range."""

    async def stream() -> None:
        options = {"read_bufsize": _PIECE, **filesystem.kwargs}
        headers = {**options.pop("headers", {}), "Accept-Encoding": "identity"}
        if start or stop is not None:
            headers["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
        session = await filesystem.set_session()
        request = session.get(filesystem.encode_url(url), headers=headers, **options)
        async with asyncio.timeout(timeout) as silence, request as response:
            if response.status == 416:  # The file ends before the range begins.
                return
            if response.status == 404:
                raise FileNotFoundError(url)
            response.raise_for_status()
            position = _first_byte(response, start)
            while chunk := await response.content.readany():
                end = None if stop is None else stop - position
                received.extend(chunk[max(0, start - position) : end])
                position += len(chunk)
                if stop is not None and position >= stop:
                    return
                silence.reschedule(filesystem.loop.time() + timeout)
            if position < _file_size(response):  # It hung up quietly, or limits what it sends.
                raise ConnectionError("the response ended early")

    asyncio.run_coroutine_threadsafe(stream(), filesystem.loop).result()


def _file_size(response: Any) -> int:
    """As far as the response tells."""
    numbers = re.findall(r"\d+", response.headers.get("Content-Range", ""))
    return int(numbers[-1]) + (len(numbers) == 2) if numbers else 0


def _first_byte(response: Any, wanted: int) -> int:
    if response.status != 206:
        if wanted:
            warnings.warn(
                f"{response.url.host} ignores Range requests, so every read starts at the "
                "beginning of a shard. Use a server that supports them, or smaller shards.",
                stacklevel=1,
            )
        return 0
    with suppress(LookupError, ValueError):
        first = int(response.headers["Content-Range"].split()[1].partition("-")[0])
        if first <= wanted:
            return first
    raise ValueError("the server sent another range than the one asked for")
