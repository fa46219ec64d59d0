"""The samples of an open `Dataset`, which may be a subset."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from wdsvid.errors import Error
from wdsvid.shards.format.rows import shared_key, split_key
from wdsvid.shards.subset import Subset
from wdsvid.sources.layouts.packed import packed_records
from wdsvid.sources.record import Found, Record, Refusal


def find(subset: Subset) -> Found:
    found, catalog = Found(None), subset.catalog

    def records() -> Iterator[Record]:
        for number, (index, mask) in enumerate(subset.masked_indexes()):
            keys, sources = index.column("key"), index.column("source")
            chosen = np.flatnonzero(mask).tolist()
            for key, group in groupby(chosen, lambda row: shared_key(keys[row])):  # noqa: B023
                rows = list(group)
                try:
                    places = catalog.locate(number, rows[0]).places
                    foreign = catalog.shards[number].foreign
                    each = list(packed_records(index.shard, key, places, foreign))
                except Error as error:
                    found.refusals.append(Refusal(sources[rows[0]], str(error)))
                    continue
                yield from (each[split_key(keys[row])[1]] for row in rows)

    found.records = records()
    return found
