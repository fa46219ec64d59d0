"""No password or signature from a URL is stored, reported or logged."""

import json
import logging
import traceback
from pathlib import Path

import pytest

import wdsvid
from tests.http_server import serving
from tests.sources.building import Pack, tar_of, write
from wdsvid.redaction import redacted

pytestmark = pytest.mark.usefixtures("here")

ADDRESSES = [
    "http://{host}/{name}?X-Amz-Date={secret}&X-Amz-Signature={secret}",
    "http://user:{secret}@{host}/{name}",
    "http://{host}/{name}?as=UTF-8''é b.mp4&oh={secret}",
]


@pytest.fixture
def server(here):
    write({"served/a.mp4": None, "served/junk.mp4": "junk", "served/m.csv": "path\nb.mp4"})
    with serving("served") as server:
        server.file_of = lambda name: name.partition("?")[0]
        server.host = server.url.removeprefix("http://")
        yield server


@pytest.mark.parametrize("address", ADDRESSES)
@pytest.mark.parametrize("kind", ["manifest", "records", "paths"])
def test_a_pack_keeps_none(server, address, kind, caplog, capsys):
    caplog.set_level(logging.DEBUG, "wdsvid")
    keys, faults = [], iter([503])
    server.fault = lambda name: next(faults, None)
    for secret in ("dummy-one", "dummy-two"):
        urls = [
            address.format(host=server.host, name=n, secret=secret) for n in ("a.mp4", "junk.mp4")
        ]
        source = {
            "manifest": write({"m.csv": "\n".join(["url,copy", *(f"{u},{u}" for u in urls)])}),
            "records": [{"video": url, "copy": [url]} for url in urls],
            "paths": urls,
        }[kind]
        done = Pack(source)
        assert (done.frames, len(done.refused)) == ([[0, 1, 2, 3]], 1)
        assert "retrying" in caplog.text
        assert "dummy" not in f"{done.summary!r} {caplog.text} {capsys.readouterr()}"
        assert not [one for one in Path("out").iterdir() if b"dummy" in one.read_bytes()]
        keys += done.each("__key__")
    assert keys[0] == keys[1]


@pytest.mark.parametrize("address", ADDRESSES)
def test_nor_does_a_traceback(server, address):
    server.fault = lambda name: 403
    with pytest.raises(wdsvid.Error) as caught:
        Pack(address.format(host=server.host, name="m.csv", secret="dum" + "my-three"))
    assert "m.csv" in str(caught.value)
    assert "dummy" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://h/watch?v=dQw4w9WgXcQ&t=3", None),
        ("https://h/get.php?clip=1234567890&token=x", "https://h/get.php?clip=1234567890"),
        ("https://h/a.mp4?versionId=0123456789&dl=1", None),
        ("https://h/a?sv=2024-01-01&sp=r&se=2030&sig=x: it failed", "https://h/a: it failed"),
        ("HTTPS://h/my clip.mp4?Signature=x", "HTTPS://h/my clip.mp4"),
        ("http://h/a?v=1,http://u:pw@h/b?sig=x", "http://h/a?v=1,http://h/b"),
        ("https://h/search?keyword=cat&author=bob", None),
        ("https://h/a.mp4?id=clip_0001", None),
        ("https://h/a.mp4?t=1。これは犬の動画です", None),
        ("is it at http://h/a? No.", None),
        ("s3://bucket/what?sig=1.mp4", None),
        ("abfs://container@account/a.mp4", None),
        ("ftp://me:p@ss@h/a.mp4, and https://token@h/b", "ftp://h/a.mp4, and https://h/b"),
    ],
)
def test_what_names_the_file_stays(text, expected):
    assert redacted(text) == (expected or text)


def test_nor_does_a_tar_a_label_or_a_key_of_meta(server):
    url = f"{server.url}/x.tar?Signature=dummy"
    meta = json.dumps({url: 1, "label": url}).encode()
    write({"served/x.tar": tar_of({"a.mp4": None, "a.json": meta, "a.npy": b"", "b.txt": b""})})
    done = Pack(url)
    assert (done.each("source"), len(done.refused)) == (["x.tar/a.mp4"], 1)
    assert "x.tar/a.npy" in done.said
    assert not [one for one in Path("out").iterdir() if b"dummy" in one.read_bytes()]
