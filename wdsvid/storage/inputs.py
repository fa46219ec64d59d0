"""Reading the inputs of a pack, where a fault of one file must be told from one of its host.

The first costs that input, and the second stops the pack. Files that the host served before are
the witnesses: if it still serves one, the fault is the file's.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from wdsvid.errors import MissingFileError, Outage, UnreadableError
from wdsvid.storage.faults import Fault, StorageError
from wdsvid.storage.store import Store

if TYPE_CHECKING:
    from wdsvid.storage.remote import Remote

Result = TypeVar("Result")

_MOST_WITNESSES = 3

witnesses: dict[str, tuple[str, ...]] = {}  # By host. Workers are given those of the plan.
_failing: set[str] = set()  # A pack asks for a file several times, and waits for it only once.


class InputStore(Store):
    def ask(
        self,
        url: str,
        request: Callable[["Remote"], Result],
        received: bytes | bytearray = b"",
        verb: str = "read",
    ) -> Result:
        host = "/".join(url.split("/")[:3])
        try:
            result = Store(retries=0 if url in _failing else self.retries).ask(
                url, request, received
            )
        except StorageError as error:
            others = [one for one in witnesses.get(host, ()) if one != url]
            is_lasting = error.fault is not Fault.PASSING
            if not (any(map(_is_served, others)) if others else is_lasting):
                raise Outage(
                    f"{host} is failing as a whole: {url} cannot be read ({error.cause}). Put the "
                    "host or the credentials right, and run the same command again: it continues "
                    "where it stopped. If the host is gone, take its files out of the inputs."
                ) from error
            _failing.add(url)
            failure = UnreadableError(
                f"{url}: it cannot be read ({error.cause}). Check it; --append tries it again."
            )
            failure.is_lasting = is_lasting
            raise failure from error
        _failing.discard(url)
        if received or (isinstance(result, dict) and result["type"] == "file"):
            known = (one for one in witnesses.get(host, ()) if one != url)
            witnesses[host] = (url, *known)[:_MOST_WITNESSES]
        return result


def _is_served(url: str) -> bool:
    try:
        Store(retries=1).read(url, 0, 1)
    except MissingFileError:
        pass  # That is an answer too.
    except StorageError:
        return False
    return True


INPUTS = InputStore()
