import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import wdsvid
from tests import make_hard_videos, scenes
from tests.helpers import invoke

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)  # Test processes run side by side.


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("WDSVID_TEST_DATA"):
        pytest.skip("WDSVID_TEST_DATA does not name the folder of real data")
    return Path(os.environ["WDSVID_TEST_DATA"])


@pytest.fixture(scope="session")
def hard(tmp_path_factory):
    """The folder of awkward videos, and the truth about each."""
    folder = tmp_path_factory.mktemp("hard")
    # On a thread of its own: under root, the AV1 encoder gives its caller real-time priority.
    with ThreadPoolExecutor(1) as pool:
        seed = int(os.environ.get("WDSVID_TEST_SEED", 0))
        return folder, pool.submit(make_hard_videos.make_all, folder, seed).result()


@pytest.fixture(scope="session")
def hard_shards(hard, tmp_path_factory):
    out = tmp_path_factory.mktemp("hard_shards")
    wdsvid.pack(hard[0], out, shard_size="200kB", quiet=True)
    return out


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    """A ConsisID dataset: two people, one person, nobody, and a video that is too short."""
    root = tmp_path_factory.mktemp("people")
    scenes.write_consisid(
        root / "set",
        {
            "two": scenes.Scene(160, [scenes.Person(1), scenes.Person(2)]),
            "one": scenes.Scene(60, [scenes.Person(1)]),
            "nobody": scenes.Scene(50, []),
            "short": scenes.Scene(48, [scenes.Person(1)]),
        },
    )
    wdsvid.pack(root / "set", root / "shards", strict=True, quiet=True)
    return root


@pytest.fixture(scope="session")
def people_dataset(people):
    return wdsvid.Dataset(people / "shards")


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """Shards of 23 tiny videos. Video n has label n and 10 + n frames."""
    root = tmp_path_factory.mktemp("numbered")
    for n in range(23):
        scenes.write_numbered(root / "videos" / f"{n:02d}.mp4", 10 + n)
        (root / "videos" / f"{n:02d}.json").write_text(f'{{"label": {n}, "caption": "clip {n}"}}')
    wdsvid.pack(root / "videos", root / "shards", shard_size="50kB", strict=True, quiet=True)
    return root / "shards"


@pytest.fixture(scope="session")
def real_shards(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("real")
    wdsvid.pack(data / "consisid", out, strict=True, quiet=True)
    return out


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """What `wdsvid demo` wrote, and what it printed."""
    folder = tmp_path_factory.mktemp("demo") / "demo"
    return folder, invoke("demo", "-o", folder).stdout


@pytest.fixture
def browser_page():
    """A page in headless Chromium, which can resolve no host."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on the path")
    from playwright.sync_api import sync_playwright

    flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--disable-quic", "--no-first-run"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield browser.new_page(viewport={"width": 1300, "height": 900})
        browser.close()
