import json
import os
import subprocess
import sys

import pytest
import webdataset

import wdsvid
from tests.helpers import numbers, packed
from tests.shards.test_version_1 import FOLDER
from tests.sources.building import clip

SHARDS = sorted(map(str, FOLDER.glob("*.tar")))
SOURCES = ["v.mp4", "v.mp4", "frames", "flow", "sound.wav", "small"]


def test_webdataset():
    samples = list(webdataset.WebDataset(SHARDS, shardshuffle=False).decode())
    assert [sample["json"]["source"] for sample in samples] == SOURCES
    assert numbers(wdsvid.Video(samples[1]["mp4"]).frames()) == [5, 6, 7, 8]


def test_gnu_tar(tmp_path):
    for shard in SHARDS:
        assert not subprocess.run(
            ["tar", "xf", shard], cwd=tmp_path, check=True, capture_output=True
        ).stderr
    keys = wdsvid.Dataset(FOLDER).keys()
    assert [json.loads((tmp_path / f"{key}.json").read_text())["source"] for key in keys] == SOURCES
    assert len(list(tmp_path.iterdir())) == 5 * len(keys)


WIDS = """
import wids
dataset = wids.ShardListDataset(sys.argv[1] + "/wdsvid.json", transformations=[])
rows = [(json.load(dataset[n][".json"]), dataset[n][".mp4"].read()) for n in range(len(dataset))]
"""
HUGGING_FACE = """
import datasets
dataset = datasets.load_dataset(sys.argv[1], split="train", streaming=True)
dataset = dataset.cast_column("mp4", datasets.Video(decode=False))
rows = [(row["json"], row["mp4"]["bytes"]) for row in dataset]
"""


def read_by(script, folder, cache):
    """Each sample's JSON and MP4, as another project's reader gives them."""
    environment = os.environ | {"HF_HOME": str(cache), "WIDS_CACHE": str(cache)}
    environment |= dict.fromkeys(
        ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"), "1"
    )
    program = f"import json, sys\n{script}\nprint(json.dumps([(a, b.hex()) for a, b in rows]))"
    result = subprocess.run(
        [sys.executable, "-c", program, folder], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return [(text, bytes.fromhex(mp4)) for text, mp4 in json.loads(result.stdout.splitlines()[-1])]


@pytest.mark.parametrize("script", [WIDS, HUGGING_FACE], ids=["wids", "datasets"])
@pytest.mark.slow
def test_in_a_process_of_its_own(script, tmp_path):
    stock = webdataset.WebDataset(SHARDS, shardshuffle=False)
    expected = [(json.loads(one["json"]), one["mp4"]) for one in stock]
    assert read_by(script, FOLDER, tmp_path) == expected


@pytest.mark.parametrize("script", [WIDS, HUGGING_FACE], ids=["wids", "datasets"])
@pytest.mark.slow
def test_rows_are_one_sample_that_lists_them(script, tmp_path):
    """They come after the five samples from which Hugging Face takes its schema."""
    rows = [{"caption": f'é "{n}"\n', "label": n, "meta": {f"k{n}": [n]}} for n in range(3)]
    records = [{"source": f"{n}.mp4", "video": clip()} for n in range(6)]
    records += [{"source": "rows.mp4", "video": clip(), **row} for row in rows]
    packed(records, tmp_path / "out", workers=1)
    *plain, (last, mp4) = read_by(script, tmp_path / "out", tmp_path)
    assert (len(plain), mp4, last["caption"]) == (6, clip(), rows[0]["caption"])
    assert json.loads(last["meta"]) == {"rows": rows}
