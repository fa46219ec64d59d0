"""What an unfinished pack keeps in its output folder: its plan's outline, and a receipt a shard."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from wdsvid.errors import Error
from wdsvid.packing.output import STATE_FOLDER, Output, shard_name
from wdsvid.packing.ownership import is_present
from wdsvid.packing.plan import Plan
from wdsvid.packing.tasks import task_share
from wdsvid.shards.format.fields_tar import TarFile
from wdsvid.shards.format.foreign import ForeignTar
from wdsvid.shards.format.manifest import Shard
from wdsvid.sources.record import Refusal
from wdsvid.sources.tally import Tally

OUTLINE_NAME = f"{STATE_FOLDER}/plan.json"


@dataclass
class Outline:
    """All that finishing the dataset needs to know of the plan."""

    identity: str
    # There is a dataset, or the shards of one, that this is to replace.
    overwrites: bool = field(default=False, kw_only=True)
    settings: dict[str, Any]
    records: int
    size_bytes: int
    first_shard: int
    shard_count: int
    tasks: int
    earlier_shards: list[Shard]
    already_packed: int
    refusals: list[Refusal]
    refused_before: list[Refusal]  # By earlier packs, of inputs that this one does not have.
    notes: list[str]
    unclaimed_pngs: dict[str, list[Any]]  # A count and an example, by folder.
    is_append: bool = False
    is_strict: bool = False
    is_index: bool = False  # Of foreign tars. Their samples are counted only as each is read.
    replaces: list[str] = field(default_factory=list)  # The shards that may go when it is whole.

    @classmethod
    def of(cls, plan: Plan, tasks: int) -> Self:
        return cls(
            identity=plan.identity,
            settings=plan.settings.as_dict(),
            records=plan.records,
            size_bytes=plan.size_bytes,
            first_shard=plan.shards.start,
            shard_count=len(plan.shards),
            tasks=tasks,
            earlier_shards=plan.existing.shards,
            already_packed=plan.already_packed,
            refusals=plan.refusals,
            refused_before=[one for its in plan.existing.refused.values() for one in its],
            notes=plan.notes,
            unclaimed_pngs={name: list(one) for name, one in plan.unclaimed_pngs.items()},
        )

    @classmethod
    def load(cls, output: Output) -> Self | None:
        if (data := output.read(OUTLINE_NAME)) is None:
            return None
        try:
            fields = json.loads(data)
            fields["earlier_shards"] = [_shard(one) for one in fields["earlier_shards"]]
            for name in ("refusals", "refused_before"):
                fields[name] = [Refusal(**one) for one in fields[name]]
            return cls(**fields)
        except (LookupError, TypeError, ValueError) as error:
            raise Error(
                f"{output.location}/{OUTLINE_NAME}: it is damaged, or from another version. Remove "
                "it, and pack again."
            ) from error

    @classmethod
    def current(cls, output: Output, identity: str) -> Self:
        """Where there are no locks, another pack may have taken the folder over."""
        outline = cls.load(output)
        if outline is None or outline.identity != identity:
            raise Error(
                f"{output.location}: another `wdsvid pack` has taken it over, so this one stopped."
            )
        return outline

    @classmethod
    def is_overwriting(cls, output: Output, identity: str) -> bool:
        """As `current(...).overwrites`, from the file's start: the rest grows with the inputs."""
        for overwrites in (False, True):
            start = json.dumps({"identity": identity, "overwrites": overwrites})[:-1].encode()
            if output.read(OUTLINE_NAME, len(start)) == start:
                return overwrites
        return cls.current(output, identity).overwrites

    def save(self, output: Output, scratch: Path) -> None:
        output.write(OUTLINE_NAME, json.dumps(asdict(self)).encode(), scratch)

    @property
    def shards(self) -> range:
        return range(self.first_shard, self.first_shard + self.shard_count)

    @property
    def shard_names(self) -> list[str]:
        return [*map(shard_name, self.shards)]

    def share_of(self, task: int) -> range:
        return task_share(self.shards, task, self.tasks)

    def difference_from(self, earlier: "Outline") -> str:
        for name, value in self.settings.items():
            if value != earlier.settings.get(name):
                return f"{name} was {earlier.settings.get(name)} and is now {value}"
        if self.earlier_shards != earlier.earlier_shards:
            return "it was begun " + (
                "with --append" if earlier.earlier_shards else "without --append"
            )
        return (
            f"the inputs have changed, from {earlier.records} of {earlier.size_bytes:,} bytes to "
            f"{self.records} of {self.size_bytes:,}"
        )


@dataclass
class Receipt:
    """It is written after its shard, and so vouches for it. `shard` is None if all was refused."""

    plan: str
    fingerprint: str = ""  # Of the settings and the inputs.
    shard: Shard | None = None
    is_staged: bool = False  # It was written to the state folder, as its place was taken.
    packed: int = 0
    refusals: list[Refusal] = field(default_factory=list)
    tally: Counter[str] = field(default_factory=Counter)
    notes: Tally = field(default_factory=Tally)
    mask_folders: list[str] = field(default_factory=list)
    is_kept: bool = False  # The shard is a supplement that the dataset had already.

    @classmethod
    def load(cls, output: Output, number: int) -> Self | None:
        """None unless the shard is there as it was written."""
        try:
            fields = json.loads(output.read(_receipt_name(number)) or b"")
            fields["shard"] = shard = fields["shard"] and _shard(fields["shard"])
            fields["refusals"] = [Refusal(**one) for one in fields["refusals"]]
            receipt = cls(
                **fields | {"tally": Counter(fields["tally"]), "notes": Tally(fields["notes"])}
            )
        except (LookupError, TypeError, ValueError):
            return None
        return receipt if not shard or is_present(output, shard, receipt.is_staged) else None

    def save(self, output: Output, number: int, scratch: Path) -> None:
        text = json.dumps(vars(self), default=asdict)
        output.write(_receipt_name(number), text.encode(), scratch)

    @staticmethod
    def withdraw(output: Output, number: int) -> None:
        output.remove(_receipt_name(number))


def _receipt_name(number: int) -> str:
    return f"{STATE_FOLDER}/shard-{number:06d}.json"


def _shard(fields: dict[str, Any]) -> Shard:
    tar, foreign = fields.get("fields"), fields.get("foreign")
    return replace(
        Shard(**fields),
        transcodes=tuple(fields["transcodes"]),
        fields=tar and TarFile(**tar),
        foreign=foreign and ForeignTar(**foreign),
    )
