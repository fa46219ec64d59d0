"""What a run of `pack` did, for the terminal and for the report file."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rich.filesize import decimal

from wdsvid.errors import counted, one_line
from wdsvid.packing.state import Outline, Receipt
from wdsvid.redaction import redacted
from wdsvid.sources.inventory import unused
from wdsvid.sources.record import Refusal
from wdsvid.sources.tally import Tally

REMARKS = {
    "unannotated": "had no annotations.",
    "trackless": "had a caption or label but no boxes or masks.",
    "stored again": "could not be read in place, and got stored again ({after}).",
    "cut": "came out of longer ones, without re-encoding.",
    "overhang": "had a span that runs past the end of the source, and ends there.",
    "remuxed": "went into MP4 by stream copy.",
    "images": "came from image files.",
    "still": 'came from a still image. where="is_image" finds them.',
    "spanless": "had a span, which does not apply to a still image.",
    "rows": "had several rows, {rows:,} in all, each of which is a sample.",
    "fields": "had fields ({after}).",
    "lossless": (
        "could not be copied into MP4 and became lossless H.264 or FFV1 ({before} to {after})."
    ),
    "transcoded": "got re-encoded for training ({before} to {after}).",
    "patched": 'had damaged frames, which were patched. where="patched_frames > 0" finds them.',
    "flac": "had sound that MP4 cannot hold, which became FLAC.",
    "pcm": "had more channels of sound than FLAC holds, which are stored as PCM.",
    "streams": (
        "had several video or audio streams, and kept those that FFmpeg would take. "
        "--video-stream and --audio-stream choose others."
    ),
    "is_hdr": 'had HDR, which reading tone-maps to SDR. where="is_hdr" finds them.',
    "deep": 'had over 8 bits a sample, and reading gives 8. where="bit_depth > 8" finds them.',
    "is_interlaced": "had interlaced frames, which are read combed. --transcode deinterlaces them.",
    "had_alpha": 'had transparency (alpha), which is dropped. where="had_alpha" finds them.',
    "tone-mapped": "had HDR, and got tone-mapped to SDR.",
    "deinterlaced": "got deinterlaced.",
    "sound beside": "took the sound of a separate file.",
    "empty sound": "had an empty sound file, and so no sound.",
    "miscounted": (
        "had another number of frames than the list says, and the list's numbers are spread over "
        "all of them. --exact-ranges takes just the listed frames."
    ),
}


@dataclass(frozen=True)
class Summary:
    """The result of `pack`. Printing it gives the closing summary."""

    out: str
    found: int  # packed + already_packed + len(refused)
    packed: int
    videos: int  # How many are stored. The rows of one count once here, and each in `packed`.
    already_packed: int
    refused: list[Refusal]
    unannotated: int
    stills: int
    shards: int
    size_bytes: int
    notes: list[str]
    report: str | None  # A dry run, and one task of several, write none.

    @property
    def contents(self) -> str:
        """What was packed, in words."""
        if self.packed == self.videos:
            return counted(self.packed, _noun(self.stills))
        return f"{self.packed:,} rows of {_stored(self.videos, self.stills)}"

    def __str__(self) -> str:
        size = f"{counted(self.shards, 'shard')} ({decimal(self.size_bytes)})"
        lines = [f"Packed {self.contents} into {size} in {self.out}", *self.notes]
        if self.already_packed:
            lines.append(f"{counted(self.already_packed, 'sample')} had been packed before.")
        return self._with_refusals(lines)

    def _with_refusals(self, lines: list[str]) -> str:
        if self.refused:
            where = f"; see {self.report}" if self.report else ""
            lines.append(f"Refused {counted(len(self.refused), 'input')} of {self.found}{where}")
        return "\n  ".join(map(one_line, lines))


class IndexSummary(Summary):
    """Of indexing foreign tars. `size_bytes` is that of the supplements."""

    def __str__(self) -> str:
        tars = f"{counted(self.shards, 'tar')}, adding {decimal(self.size_bytes)}"
        done = f"{self.contents} of {tars}" if self.packed else "nothing new"
        lines = [f"Indexed {done} in {self.out}", *self.notes]
        if self.already_packed:
            lines.append(f"{counted(self.already_packed, 'sample')} had been indexed before.")
        return self._with_refusals(lines)


def _noun(stills: int) -> str:
    return "sample" if stills else "video"


def _stored(count: int, stills: int) -> str:
    """For where rows are the samples, and so that word will not do."""
    if stills and count > 1:
        return f"{count} videos and stills"
    return counted(count, "video or still" if stills else "video")


def summarise(
    out: str,
    outline: Outline | None,
    receipts: Sequence[Receipt],
    report: str | None,
    is_index: bool = False,
) -> Summary:
    """Without `outline`, of these shards alone."""
    tally: Counter[str] = Counter()
    noted = Tally()
    refused = list(outline.refusals if outline else ())
    for receipt in receipts:
        tally.update(receipt.tally)
        noted.add_all(receipt.notes)
        refused += receipt.refusals
    packed, earlier = sum(one.packed for one in receipts), outline.already_packed if outline else 0
    earlier += sum(one.shard.count for one in receipts if one.shard and one.is_kept)
    is_index = outline.is_index if outline else is_index
    found = packed + earlier + len(refused)
    if outline and not is_index:
        found = outline.records + len(outline.refusals) + earlier
    shards = [one.shard for one in receipts if one.shard and not one.is_kept]

    def subject(count: int) -> str:
        stills = tally["still"]
        return _stored(count, stills) if tally["rows"] else counted(count, _noun(stills))

    notes = [
        f"{subject(tally[name])} "
        + text.format(
            before=decimal(tally[f"{name} before"]),
            after=decimal(tally[f"{name} after"]),
            rows=tally["rows in all"],
        )
        for name, text in REMARKS.items()
        if tally[name] and not (is_index and name == "fields")  # Most take no room.
    ]
    notes = [*notes, *noted.sentences()]
    if outline:
        masks = (folder for one in receipts for folder in one.mask_folders)
        notes = [*outline.notes, *unused_pngs(outline.unclaimed_pngs, masks), *notes]
    return (IndexSummary if is_index else Summary)(
        out=redacted(out),
        found=found,
        packed=packed,
        videos=packed - tally["rows in all"] + tally["rows"],
        already_packed=earlier,
        refused=refused,
        unannotated=tally["unannotated"],
        stills=tally["still"],
        shards=len(shards),
        size_bytes=sum(tar.size for shard in shards for tar in shard.tars.values()),
        notes=[*map(redacted, notes)],
        report=report and redacted(report),
    )


def unused_pngs(by_folder: Mapping[str, Sequence[Any]], mask_folders: Iterable[str]) -> list[str]:
    left = Tally()
    for folder in sorted(by_folder.keys() - set(mask_folders)):
        left.add_all({unused(".png"): by_folder[folder]})
    return left.sentences()


def report_of(summary: Summary, refused_before: list[Refusal]) -> bytes:
    fields = {
        name: value for name, value in asdict(summary).items() if name not in ("out", "report")
    }
    fields["refused_before"] = [*map(asdict, refused_before)]
    return (
        json.dumps(fields, indent=1, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
    )
