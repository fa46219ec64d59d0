"""What decides the bytes of a pack, besides its inputs."""

from dataclasses import asdict, dataclass
from fractions import Fraction
from importlib.metadata import version
from typing import Any

from wdsvid import __version__
from wdsvid.errors import UsageError
from wdsvid.media.ingest.selection import USUAL, Choice
from wdsvid.media.write.transcode import Transcode


@dataclass(frozen=True)
class Settings:
    shard_bytes: int
    shuffle: bool
    fault_tol: float
    source_fps: Fraction
    transcode: Transcode | None
    encoding: str | None = None
    choice: Choice = USUAL

    def as_dict(self) -> dict[str, Any]:
        return {
            "shard size": self.shard_bytes,
            "shuffle": self.shuffle,
            "fault_tol": float(self.fault_tol),
            "source_fps": str(self.source_fps),
            "transcode": self.transcode and self.transcode.as_dict(),
            "encoding": self.encoding,
            **asdict(self.choice),
            "the version of wdsvid": __version__,
            "the version of PyAV": version("av"),
        }


def parse_rate(value: object, name: str) -> Fraction:
    try:
        # Fraction would work out any power of ten.
        rate = Fraction(str(value) if "/" in str(value) else repr(float(str(value))))
        rate = rate.limit_denominator(1001)
    except (ValueError, ZeroDivisionError):
        rate = Fraction(0)
    if not 0 < rate <= 1000:
        raise UsageError(f"{name} is {value!r}; give a frame rate such as 25, 29.97 or 30000/1001.")
    return rate
