"""Making the indexes and the manifest of a packed dataset again, from its tars."""

from dataclasses import replace
from functools import partial

from wdsvid.errors import Error, about
from wdsvid.packing.executors import Death, ProcessPool
from wdsvid.packing.finish import publish_manifest, tidy
from wdsvid.packing.locks import Locks
from wdsvid.packing.output import Output, explaining_failures
from wdsvid.packing.ownership import listed_shards
from wdsvid.packing.state import OUTLINE_NAME
from wdsvid.packing.terminal import progress_bar
from wdsvid.packing.verify import PATIENCE_SECONDS, repeated_keys, whole_tar
from wdsvid.shards.format.blocks import index_name
from wdsvid.shards.format.facts import FIELD_KINDS, facts_of
from wdsvid.shards.format.field_lookup import fields_location
from wdsvid.shards.format.fields_tar import TarFile, write_fields_index
from wdsvid.shards.format.manifest import MANIFEST_NAME, Shard, check_shard_name
from wdsvid.shards.format.sample import MEMBERS, check_members, read_sample, sample_name
from wdsvid.shards.format.tar_members import members_at, tar_samples
from wdsvid.shards.format.writer import indexed
from wdsvid.storage.ranges import sha256_of


def reindex(location: str, workers: int) -> list[Shard]:
    """Nothing is written unless every tar is sound."""
    output = Output(location)
    if output.read(OUTLINE_NAME) is not None:
        raise Error(f"{output.location}: it holds an unfinished pack. Run that again to finish it.")
    listed = listed_shards(output) or {}
    places = {name: place for place, name in enumerate(listed)}  # Checkpoints depend on the order.
    names = [name for name in output.files() if name.endswith(".tar")]
    names.sort(key=lambda name: places.get(name, len(places)))
    if not names:
        raise Error(f"{output.location}: it has no tars. Give the folder that `wdsvid pack` wrote.")
    for name in names:
        with about(output.location):
            check_shard_name(name)
    with (
        ProcessPool(min(workers, len(names)), PATIENCE_SECONDS) as pool,
        progress_bar("Indexing", len(names), False) as advance,
    ):
        results = []
        for name, result in pool.map(partial(_index_of, output.location), names):
            if isinstance(result, Death):
                raise Error(f"{output.location}/{name}: {result.cause}")
            known = replace(listed[name], location=name).tars if name in listed else {}
            for its_name, tar in reversed(result[0].tars.items()):
                if known.get(its_name, tar).sha256 != tar.sha256:
                    raise Error(
                        f"{output.location}/{its_name}: it is not the shard that {MANIFEST_NAME} "
                        f"lists. Copy it again; or, if the tars are right, remove {MANIFEST_NAME} "
                        "and run this again."
                    )
            results.append(result)
            advance(1)
    shards = [shard for shard, _, _ in results]
    for problem in repeated_keys(shards, lambda number: results[number][2].split("\0")):
        raise Error(f"{output.location}/{problem.cause}")
    with explaining_failures(output.location), Locks(output) as locks, locks.setting_up():
        locks.hold_plan(alone=True)
        if listed != (listed_shards(output) or {}) or output.has(OUTLINE_NAME):
            raise Error(f"{output.location}: it changed while it was indexed. Try again.")
        with output.scratch("all") as scratch:
            for _, indexes, _ in results:
                for name, index in indexes.items():
                    output.write(index_name(name), index, scratch)
            publish_manifest(output, shards, scratch)
        tidy(output)
    return shards


def _index_of(folder: str, name: str) -> tuple[Shard, dict[str, bytes], str]:
    """The shard, the index of each of its tars, and its keys."""
    location = f"{folder}/{name}"
    data, facts, places, wanted = whole_tar(location), [], [], {}
    with about(location):
        samples = list(tar_samples(data))
        if not samples:
            raise Error("it has no samples. Remove it.")
    for key, its_places in samples:
        members = members_at(data.file, its_places)
        with about(sample_name(location, key)):
            facts += (rows := facts_of(location, key, members))
            check_members(members)
        places += [[its_places[suffix] for suffix in MEMBERS]] * len(rows)
        if rows[0][FIELD_KINDS] != "{}":
            wanted[key] = its_places
    keys = "\0".join(row["key"] for row in facts)
    shard, index = indexed(name, facts, places, data.size, sha256_of(data))
    if not wanted:
        return shard, {name: index}, keys
    fields_tar = whole_tar(fields_location(location))
    with about(fields_tar.file.location):
        found = dict(tar_samples(fields_tar))
    for key, its_places in wanted.items():
        fields = read_sample(location, key, members_at(data.file, its_places))["fields"]
        with about(sample_name(fields_tar.file.location, key)):
            fields.adopt(members_at(fields_tar.file, found.get(key, {}))).check()
    tar = TarFile(fields_tar.size, sha256_of(fields_tar))
    indexes = {name: index, fields_location(name): write_fields_index(found, tar, shard.sha256)}
    return replace(shard, fields=tar), indexes, keys
