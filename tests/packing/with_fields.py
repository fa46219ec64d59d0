"""A folder of videos and a still with fields of each kind, for every way of running a pack."""

import json

import numpy as np

from tests.helpers import numbers
from tests.sources.building import clip, npy, photo, write

FIELD_FLAGS = (
    *("--field", "control=.control.mp4,optional"),
    *("--field", "camera=.camera.npy,per=frame"),
)


def write_with_fields(folder):
    files = {"3.jpg": photo(3), "3.camera.npy": npy([300])}
    for n in range(3):
        files[f"{n}.mp4"], files[f"{n}.control.mp4"] = clip(4, n), clip(4, 10 * n)
        files[f"{n}.camera.npy"] = npy(100 * n + np.arange(4))
    for n in range(4):
        fields = {"reference": {"image": f"references/{n}.png"}}
        files[f"{n}.json"] = json.dumps({"caption": f"number {n}", "fields": fields})
        files[f"references/{n}.png"] = photo(50 + n, "PNG")
    write({folder / name: content for name, content in files.items()})


def assert_has_its_fields(dataset):
    assert [one["caption"] for one in dataset] == [f"number {n}" for n in range(4)]
    for n, sample in enumerate(dataset):
        fields, frames = sample["fields"], np.arange(4 if n < 3 else 1)
        assert numbers(sample["video"].frames()) == [*n + frames]
        assert np.asarray(fields["camera"]).tolist() == [*100 * n + frames]
        assert numbers(fields["reference"]) == [50 + n]
        assert numbers(fields.get("control", [])) == [*10 * n + frames] * (n < 3)


def tree(folder):
    """Its files, but for the report, which names the source."""
    paths = (one for one in folder.rglob("*") if one.is_file() and "report" not in one.name)
    return {str(one.relative_to(folder)): one.read_bytes() for one in paths}
