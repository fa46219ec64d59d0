"""Where a loader's time goes."""

from collections import defaultdict
from dataclasses import dataclass, field, fields
from typing import Any

from wdsvid.storage.ranges import File


@dataclass
class Stats:
    batches: int = 0
    samples: int = 0
    errors: int = 0
    waiting_seconds: float = 0
    stalled_seconds: float = 0
    reading_seconds: float = 0
    reads: int = 0
    read_bytes: int = 0
    stage_seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, other: "Stats") -> None:
        for name in (one.name for one in fields(self) if one.name != "stage_seconds"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name, seconds in other.stage_seconds.items():
            self.stage_seconds[name] += seconds

    def add_reads(self, file: File) -> None:
        self.add(Stats(reading_seconds=file.seconds, reads=file.reads, read_bytes=file.bytes_read))

    def as_dict(self) -> dict[str, Any]:
        stages = dict(self.stage_seconds)
        return {
            **vars(self),
            "decoding_seconds": stages.get("Decode", 0.0),
            "stage_seconds": stages,
        }
