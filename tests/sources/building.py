"""Small sources in the working directory, and what comes of packing them."""

import io
import tarfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import wdsvid
from tests.helpers import numbers
from tests.make_hard_videos import paint
from tests.scenes import write_video


@cache
def clip(frames=4, first=0):
    with TemporaryDirectory() as folder:
        painted = [paint(n % 256, (80, 48), (40, 200, 70)) for n in range(first, first + frames)]
        return write_video(Path(folder, "v.mp4"), painted).read_bytes()


def photo(number, kind="JPEG"):
    Image.fromarray(paint(number, (80, 48), (40, 200, 70))).save(file := io.BytesIO(), kind)
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def write(files):
    """None stands for a video of four frames at 25 fps."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        content = clip() if content is None else content
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return next(iter(files))


def tar_of(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for name, data in members.items():
            member, data = tarfile.TarInfo(name), clip() if data is None else data
            if isinstance(data, Path):
                member.type, member.linkname, data = tarfile.LNKTYPE, str(data), b""
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


class Pack:
    def __init__(self, source, **options):
        self.summary = wdsvid.pack(source, "out", workers=1, quiet=True, overwrite=True, **options)
        self.samples = list(wdsvid.Dataset("out"))
        self.refused = [one.cause for one in self.summary.refused]
        self.said = "\n".join([*self.summary.notes, *self.refused]).replace(f"{Path.cwd()}/", "")

    def each(self, key):
        return [sample[key] for sample in self.samples]

    def field(self, name):
        """By source. Pictures give their painted numbers, and a sample that lacks it None."""

        def values(field):
            return numbers(field) if hasattr(field, "frames") else np.asarray(field).tolist()

        fields = ((one["source"], one["fields"].get(name)) for one in self.samples)
        return {source: None if one is None else values(one) for source, one in fields}

    @property
    def frames(self):
        return [numbers(video.frames()) for video in self.each("video")]
