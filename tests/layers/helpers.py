import wdsvid
from tests.scenes import write_numbered


def tree(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def append_two(shards):
    for n in (23, 24):
        write_numbered(shards.parent / "more" / f"{n}.mp4", 10 + n)
    wdsvid.pack(shards.parent / "more", shards, append=True, quiet=True, workers=1)
