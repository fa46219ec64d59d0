"""HTTP requests on fsspec's session.

fsspec's own reads cannot say how far they got or whether the range was honoured, and its `info`
takes every failure for a missing file.
"""

import asyncio
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from wdsvid import watchdog

_BUFFER_BYTES = 2 << 20


class UnsureEnd(ConnectionError):
    """A response that states no length has ended, at the file's end or by a hang-up."""

    def __init__(self, position: int) -> None:
        super().__init__(f"the response ended at byte {position}, and stated no length")
        self.position = position


def fetch(
    filesystem: Any, url: str, start: int, stop: int | None, timeout: float, received: bytearray
) -> None:
    async def stream() -> None:
        async with _get(filesystem, url, start, stop, timeout) as (response, chunks):
            if response.status == 416:  # The file ends before the range begins.
                return
            position = _first_byte(response, start)
            async for chunk in chunks:
                end = None if stop is None else stop - position
                received.extend(chunk[max(0, start - position) : end])
                position += len(chunk)
                if stop is not None and position >= stop:
                    return
            if (size := _file_size(response)) is None:
                raise UnsureEnd(position)
            if position < size:  # It hung up quietly, or limits what it sends.
                raise ConnectionError("the response ended early")

    asyncio.run_coroutine_threadsafe(stream(), filesystem.loop).result()


def info(filesystem: Any, url: str, timeout: float) -> dict[str, Any]:
    """As fsspec's `info`. It asks by GET, because a signed URL allows no HEAD."""

    async def ask() -> dict[str, Any]:
        async with _get(filesystem, url, 0, 1, timeout, needs_size=True) as (response, chunks):
            if response.status == 206:
                await response.read()  # So that the connection can be used again.
            size = 0 if response.status == 416 else _file_size(response)
            if size is None:
                size = sum([len(chunk) async for chunk in chunks])
            kind = "directory" if response.url.path.endswith("/") else "file"
            return {"size": size, "type": kind, "ETag": response.headers.get("ETag")}

    return asyncio.run_coroutine_threadsafe(ask(), filesystem.loop).result()


@asynccontextmanager
async def _get(
    filesystem: Any,
    url: str,
    start: int,
    stop: int | None,
    timeout: float,
    needs_size: bool = False,
) -> AsyncIterator[tuple[Any, AsyncIterator[bytes]]]:
    options = {"read_bufsize": _BUFFER_BYTES, **filesystem.kwargs}
    headers = {**options.pop("headers", {}), "Accept-Encoding": "identity"}
    if start or stop is not None:
        headers["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
    session = await filesystem.set_session()
    request = session.get(filesystem.encode_url(url), headers=headers, **options)
    async with asyncio.timeout(timeout) as silence, request as response:
        if response.status != 416:
            response.raise_for_status()
        lacks_size = needs_size and _file_size(response) is None
        if not (
            response.status == 206 and "Range" in headers and (lacks_size or _is_encoded(response))
        ):
            yield response, _Chunks(response, silence, timeout)
            return
    async with _get(filesystem, url, 0, None, timeout) as whole:
        yield whole


def _is_encoded(response: Any) -> bool:
    """Then its length and ranges count compressed bytes, and aiohttp gives the others."""
    return response.headers.get("Content-Encoding", "").lower() in ("gzip", "deflate", "br", "zstd")


class _Chunks:
    """A response's body. The time-out begins again with each piece of it."""

    def __init__(self, response: Any, silence: asyncio.Timeout, timeout: float) -> None:
        self._response, self._silence, self._timeout = response, silence, timeout

    def __aiter__(self) -> "_Chunks":
        return self

    async def __anext__(self) -> bytes:
        watchdog.note_progress()
        self._silence.reschedule(asyncio.get_running_loop().time() + self._timeout)
        if chunk := await self._response.content.readany():
            return bytes(chunk)
        raise StopAsyncIteration


def _file_size(response: Any) -> int | None:
    """As far as the response tells."""
    if _is_encoded(response):
        return None
    if "Content-Range" in response.headers:
        total = response.headers["Content-Range"].rpartition("/")[2].strip()
        return int(total) if total.isdecimal() else None
    length: int | None = response.content_length
    return length


def _first_byte(response: Any, wanted: int) -> int:
    if response.status != 206:
        if wanted:
            warnings.warn(
                f"{response.url.host} ignores Range requests, so every read starts at the "
                "beginning of a file. Use a server that supports them, or smaller shards.",
                stacklevel=1,
            )
        return 0
    with suppress(LookupError, ValueError):
        first = int(response.headers["Content-Range"].split()[1].partition("-")[0])
        if first <= wanted:
            return first
    raise ValueError("the server sent another range than the one asked for")
