"""Pack ConsisID's data and stream faces from it, as a user of the installed wheel would.

main_job.py CONSISID_FOLDER, from an empty folder. Like the README's script, it has no guard.
"""

import subprocess
import sys
import warnings
from pathlib import Path

import av
import torch

import wdsvid
from wdsvid.media.read import swscale

assert "site-packages" in wdsvid.__file__, "this must run on an installed wheel"
warnings.filterwarnings("error", module="wdsvid")
command = [Path(sys.executable).with_name("wdsvid"), "pack", sys.argv[1], "-o", "shards"]
subprocess.run(command, check=True)

loader = wdsvid.Loader("shards", wdsvid.presets.identity(is_train_face=True), num_workers=2)
for _ in range(4):
    (batch,) = loader
    masks = batch["dense_masks_tensor"]
    assert masks.shape == (1, 49, 480, 640) and masks[0].flatten(1).any(1).all()
    maps = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
    shared = [[int(end, 16) for end in one[0].split("-")] for one in maps if "memfd:" in one[-2]]
    assert any(start <= masks.data_ptr() < stop for start, stop in shared), "it was not shared"
assert swscale.can_convert("yuv420p", 1, (0, 0, 640, 480)), "swscale's library was not found"
versions = f"Python {sys.version.split()[0]}, PyAV {av.__version__}, torch {torch.__version__}"
print(f"The face is in all {4 * 49} masks, on {versions}")
