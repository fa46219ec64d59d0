"""How tests/data/version_1 was made. Once released, that folder is never made again."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import wdsvid
from tests.scenes import numbered_jpegs, write_flow, write_images, write_numbered, write_wav

SIZE = 40, 24
SOUND = np.arange(4000) * 7 % 2000  # Half a second.


def masks():
    pixels = np.zeros((12, *SIZE[::-1]), bool)
    for frame in range(2, 12):
        pixels[frame, 3:9, frame : frame + 5] = True
    return pixels


def boxes():
    return np.array([[frame + 0.25, 3, frame + 5, 9] for frame in range(12)])


def loader(folder, **options):
    pipeline = [wdsvid.stages.SampleClip(2, start="first"), wdsvid.stages.Decode(rgb=False)]
    return wdsvid.Loader(folder, pipeline, 2, seed=7, epoch_size=10, **options)


def main(out):
    folder = Path(tempfile.mkdtemp())
    write_numbered(folder / "v.mp4", 12, SIZE)
    write_wav(folder / "sound.wav", SOUND, 8000)
    write_images(folder / "frames", numbered_jpegs(3, SIZE))
    write_flow(folder / "frames", 2, SIZE)
    write_flow(folder / "flow", 2, SIZE)
    face = {
        "id": 2,
        "part": "face",
        "boxes": boxes(),
        "confidences": [0.5] * 12,
        "masks": masks(),
        "control_frame": 4,
    }
    nobody = {"id": None, "part": "head", "boxes": {1: [1, 2, 3, 4]}}
    records = [
        {
            "video": "v.mp4",
            "audio": "sound.wav",
            "caption": "Café",
            "label": 3,
            "note": [1, None],
            "tracks": [face, nobody],
        },
        {"video": "v.mp4", "start": 0.2, "end": 0.36, "label": "text"},
        {"video": "frames", "label": [1, 2]},
        {"video": "flow"},
    ]
    options = {"root": folder, "strict": True, "source_fps": 25}
    wdsvid.pack(records, out, **options)
    (folder / "list.txt").write_text("sound.wav 1 10 4")
    wdsvid.pack(folder / "list.txt", out, append=True, **options)
    wdsvid.pack(
        [{"video": "v.mp4", "source": "small"}],
        out,
        append=True,
        transcode=True,
        fps=12.5,
        **options,
    )
    (out / "wdsvid-report.json").unlink()

    running = loader(out)
    running.set_epoch(3)
    batches = iter(running)
    next(batches)
    checkpoint = {"state": running.state_dict(), "rest": [batch["__key__"] for batch in batches]}
    checkpoint["next epoch"] = [batch["__key__"] for batch in running]
    (out.parent / "version_1_checkpoint.json").write_text(json.dumps(checkpoint, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
