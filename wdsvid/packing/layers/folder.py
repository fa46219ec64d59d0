"""A layer's folder. It deletes only what its manifest, its journal or a receipt has on record."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from wdsvid.errors import Error, UsageError
from wdsvid.packing.layers.runs import RECEIPT_PREFIX, RunReceipt
from wdsvid.packing.locks import Locks
from wdsvid.packing.output import STATE_FOLDER, Output, explaining_failures
from wdsvid.packing.state import OUTLINE_NAME
from wdsvid.shards.catalog import Catalog
from wdsvid.shards.format.manifest import MANIFEST_NAME
from wdsvid.shards.layers.manifest import (
    JOURNAL,
    LAYER_MANIFEST,
    MAKE_AGAIN,
    LayerManifest,
    is_layer_file,
    layer_folder,
)
from wdsvid.storage.locations import Location, split


@dataclass
class Journal:
    """What is being done. A layer that is being removed has no `recipe`."""

    recipe: dict[str, Any] | None
    overwrites: bool = False
    on_record: list[str] = field(default_factory=list)  # They go, unless the manifest lists them.


class LayerFolder(Output):
    @classmethod
    def of(cls, layer: Location, catalog: Catalog) -> "LayerFolder":
        folders = {layer_folder(layer, split(shard.location)[0]) for shard in catalog.shards}
        if len(folders) != 1:
            raise UsageError(
                f"the dataset lies in {len(folders)} folders. Make the layer {layer} for each of "
                "them, or give a path in place of its name."
            )
        return cls(folders.pop(), catalog.store)

    def check_is_no_dataset(self) -> None:
        if self.has(MANIFEST_NAME) or self.has(OUTLINE_NAME):
            raise UsageError(f"{self.location}: it holds a dataset. Give a layer its own folder.")

    def manifest(self) -> LayerManifest | None:
        text = self.read(LAYER_MANIFEST)
        return None if text is None else LayerManifest.parse(text, self.location)

    def journal(self) -> Journal | None:
        try:
            return None if (text := self.read(JOURNAL)) is None else Journal(**json.loads(text))
        except (TypeError, ValueError) as error:
            raise Error(f"{self.location}/{JOURNAL}: it is damaged. Remove it.") from error

    def state_files(self) -> list[str]:
        return self._listing(self.folder / STATE_FOLDER)[1]

    def put(self, name: str, data: bytes) -> None:
        """The caller is setting up, or finishing."""
        with self.scratch("setup") as scratch:
            self.write(name, data, scratch)

    def note(self, journal: Journal, names: Iterable[str]) -> None:
        journal.on_record = sorted({*journal.on_record, *names})
        self.put(JOURNAL, json.dumps(asdict(journal)).encode())

    def received_tars(self) -> Iterator[str]:
        for name in self.state_files():
            receipt = name.startswith(RECEIPT_PREFIX) and RunReceipt.load(self, name)
            if receipt and receipt.tar:
                yield receipt.tar.url

    def begin(self, journal: Journal, listed: Iterable[str] = ()) -> None:
        """Nothing that was begun before is used, and what it left is to go."""
        earlier = self.journal() or Journal(None)
        names = [*earlier.on_record, *listed, *self.received_tars()]
        if stale := [name for name in self.state_files() if name.startswith(RECEIPT_PREFIX)]:
            self.note(Journal(None), names)
            for name in stale:
                self.remove(f"{STATE_FOLDER}/{name}")
        self.note(journal, names)

    def end(self, journal: Journal, kept: Iterable[str]) -> None:
        for name in filter(is_layer_file, sorted(set(journal.on_record).difference(kept))):
            self.remove(name)
        self.remove(JOURNAL)
        self.remove_state()

    def tidy(self) -> None:
        """Leave no trace of a call that wrote nothing."""
        if not self.has(JOURNAL):
            self.remove_state()
        if not self.is_remote:
            with suppress(OSError):
                self.folder.rmdir()

    @contextmanager
    def settling(self) -> Iterator[Locks]:
        """No other process sets up or finishes meanwhile."""
        with explaining_failures(self.location), Locks(self) as locks, locks.setting_up():
            yield locks


def remove_layer(dataset: str, layer: Location) -> None:
    """Delete the manifest, and then just the files that it listed."""
    folder = LayerFolder(layer_folder(layer, Output(dataset).location))
    folder.check_is_no_dataset()
    if not (folder.has(LAYER_MANIFEST) or folder.has(JOURNAL) or folder.state_files()):
        raise Error(f"{folder.location}: there is no layer there. See `wdsvid layer list`.")
    with folder.settling() as locks:
        locks.hold_plan(alone=True)
        try:
            try:
                manifest = folder.manifest()
            except Error as error:
                remedy = "Nothing else says which files are the layer's, so delete them by hand."
                raise Error(str(error).replace(MAKE_AGAIN, remedy)) from error
            folder.begin(journal := Journal(None), manifest.files if manifest else ())
            folder.remove(LAYER_MANIFEST)
            folder.end(journal, ())
        finally:
            folder.tidy()
