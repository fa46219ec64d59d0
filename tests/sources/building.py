"""Small sources in the working directory, and what comes of packing them."""

import io
import tarfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import wdsvid
from tests.helpers import numbers
from tests.scenes import write_numbered


@cache
def clip(frames=4):
    with TemporaryDirectory() as folder:
        return write_numbered(Path(folder, "v.mp4"), frames).read_bytes()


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

    @property
    def frames(self):
        return [numbers(video.frames()) for video in self.each("video")]
