"""Fields over HTTP. tests/storage/test_s3.py has those on S3."""

import json

import numpy as np
import pytest

import wdsvid
from tests.helpers import invoke, numbers, packed
from tests.http_server import serving
from tests.packing.with_fields import FIELD_FLAGS, assert_has_its_fields, write_with_fields


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    write_with_fields(root / "in")
    assert invoke("pack", root / "in", "-o", root / "out", *FIELD_FLAGS).exit_code == 0
    return root


def test_fields_are_fetched_only_when_read_and_then_cached(root, tmp_path):
    with serving(root / "out") as server:
        dataset = wdsvid.Dataset(server.url, "has('control')", cache_dir=tmp_path)
        assert [numbers(one["video"].frames([0])) for one in dataset] == [[0], [1], [2]]
        assert "fields" not in str(server.requests)
        assert_has_its_fields(wdsvid.Dataset(server.url, cache_dir=tmp_path))
        assert "fields/shard-000000.tar" in str(server.requests)
        server.requests.clear()
        assert_has_its_fields(wdsvid.Dataset(server.url, cache_dir=tmp_path))
        assert "fields" not in str(server.requests)


def test_fields_are_packed_from_a_web_server(root, tmp_path):
    with serving(root / "in") as server:
        url = server.url.rstrip("/")
        rows = [
            {"video": f"{url}/1.mp4", "fields": {"face": {"image": f"{url}/references/1.png"}}},
            {"video": f"{url}/2.mp4", "fields": {"face": {"image": f"{url}/no.png?sig=hidden"}}},
        ]
        (tmp_path / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))
        fields = {"camera": ".camera.npy,per=frame", "control": ".control.mp4"}
        (sample,) = packed(tmp_path / "m.jsonl", tmp_path / "out", fields=fields, strict=False)
    assert numbers(sample["fields"]["face"]) == [51]
    assert numbers(sample["fields"]["control"]) == [10, 11, 12, 13]
    assert np.asarray(sample["fields"]["camera"]).tolist() == [100, 101, 102, 103]
    report = (tmp_path / "out/wdsvid-report.json").read_text()
    assert f"field face: {url}/no.png" in report
    assert "hidden" not in report
