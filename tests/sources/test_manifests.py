"""Manifests, Panda-70M, other programs' tars, and records from Python."""

import csv
import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import webdataset

import wdsvid
from tests.helpers import files_in, numbers, packed
from tests.scenes import refusal, write_numbered, write_wav
from wdsvid import stages
from wdsvid.sources.finding import find_inputs
from wdsvid.sources.parsing import tables
from wdsvid.sources.parsing.text import TextReader
from wdsvid.sources.record import Options

ROWS = [
    {"path": "clips/a.mp4", "caption": 'Café, "quoted"\nand more', "label": 3, "id": "007"},
    {"path": "clips/é b.mp4", "caption": "", "label": 0, "id": "8"},
]


@pytest.fixture
def root(tmp_path):
    write_numbered(tmp_path / "in/clips/a.mp4", 50)
    write_numbered(tmp_path / "in/clips/é b.mp4", 3)
    return tmp_path / "in"


def as_csv(rows, header=None, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows([header or rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def as_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), sink := io.BytesIO())
    return sink.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", as_csv(ROWS).encode()),
        ("m.CSV", as_csv(ROWS, ["Video", "TEXT", "Label", "id"], delimiter=";").encode("cp1252")),
        (
            "m.csv",
            (
                "My clips,,,\n\n" + as_csv(ROWS, ["file_name ", " prompt", "label", "id"]) + ",,,\n"
            ).encode("utf-8-sig"),
        ),
        (
            "m.csv",
            as_csv(ROWS, quoting=csv.QUOTE_ALL).replace("/", "\\").replace('","', '" , "').encode(),
        ),
        ("m.tsv", as_csv(ROWS, ["path", "cap", "label", "id"], delimiter="\t").encode("utf-16")),
        ("m.txt", as_csv(ROWS, delimiter="\t").encode("utf-16-le")),
        (
            "m.json",
            json.dumps([{**row, "label": str(row["label"])} for row in ROWS], indent=1).encode(),
        ),
        ("m.json", json.dumps({"version": 1, "data": ROWS}).encode()),
        ("m.json", "\n".join(map(json.dumps, ROWS)).encode()),
        ("m.jsonl", "\r\n\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig")),
        ("m.parquet", as_parquet(ROWS)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_form_reads_the_same(root, name, content):
    (root / name).write_bytes(content)
    dataset = packed(root / name, root / "out")
    assert [
        {"path": one["source"], "caption": one["caption"], "label": one["label"], **one["meta"]}
        for one in dataset
    ] == ROWS


def test_videofolder_openvid_and_open_sora(root, tmp_path):
    (root / "clips/metadata.jsonl").write_text('{"file_name": "a.mp4", "text": "HF"}')
    assert [(one["source"], one["caption"]) for one in packed(root, tmp_path / "hf")] == [
        ("clips/a.mp4", "HF")
    ]
    (root / "sora.csv").write_text(f"path,text,num_frames\n{root}/clips/a.mp4,Sora,50")
    (sample,) = packed(root / "sora.csv", tmp_path / "sora")
    assert (sample["source"], sample["meta"]) == ("clips/a.mp4", {"num_frames": "50"})
    (root / "clips").rename(root / "video")
    (root / "openvid.csv").write_text("video,caption,aesthetic score\na.mp4,Vid,5.4\né b.mp4,Two,1")
    assert [one["source"] for one in packed(root / "openvid.csv", tmp_path / "vid")] == [
        "video/a.mp4",
        "video/é b.mp4",
    ]


def test_columns_can_be_named_and_spans_cut(root):
    (root / "m.csv").write_text(
        "clip;words;von;bis;text\nclips/a;one;0,4;0:00:00.6;x\nclips/a.mp4;all;;;y"
    )
    with pytest.raises(wdsvid.Error, match="--column path=NAME"):
        packed(root / "m.csv", root / "out", layout="manifest")
    columns = {"path": "clip", "caption": "words", "start": "von", "end": "bis"}
    cut, whole = packed(root / "m.csv", root / "out", columns=columns)
    assert (numbers(cut["video"].frames()), cut["caption"], cut["meta"]) == (
        [10, 11, 12, 13, 14],
        "one",
        {"text": "x"},
    )
    assert (cut["span"], whole["span"]) == ({"unit": "seconds", "start": 0.4, "end": 0.6}, None)
    with pytest.raises(wdsvid.UsageError, match="no column 'nope'"):
        packed(root / "m.csv", root / "out2", columns=columns | {"label": "nope"})


def test_bad_rows(root):
    (root / "m.csv").write_text(
        "path,caption\nclips/a.mp4,fine\nclips/é b.mp4,one, two\ngone.mp4,x\n,y\nclips/a.mp4,fine"
    )
    summary = wdsvid.pack(root / "m.csv", root / "out")
    causes = " ".join(one.cause for one in summary.refused)
    assert (summary.found, summary.packed) == (5, 1)
    assert all(
        part in causes for part in ("line 3: it has 3 cells", "line 5", "listed twice", "gone.mp4")
    )
    (root / "m.csv").write_text('path,caption\nclips/a.mp4,"open\nclips/é b.mp4,next')
    with pytest.raises(wdsvid.Error, match="line 2: a quotation mark is not closed"):
        wdsvid.pack(root / "m.csv", root / "out2")


SPANS, CAPTIONS = (
    [["0:00:00.200", "0:00:00.400"], ["0:00:01.001", "0:00:01.160"]],
    ["It's one.", "Two"],
)


@pytest.mark.parametrize("form", ["json", "csv"])
def test_panda(tmp_path, form):
    for name in ("a", "b", "lost", "broken"):
        write_numbered(tmp_path / f"in/{name}.mp4", 50)
    (tmp_path / "in/broken.mp4").write_text("<html>")
    fields = {"timestamp": SPANS, "caption": CAPTIONS, "matching_score": [0.4, 0.5]}
    if source := tmp_path / "in" if form == "json" else None:
        for name in ("a", "b", "broken"):
            (source / f"{name}.json").write_text(json.dumps(fields))
    else:
        rows = [
            {"videoID": name, "url": "https://example.com/watch", **fields}
            for name in ("a", "b", "broken")
        ]
        rows.append({**rows[0], "videoID": "lost", "caption": ["Too few"]})
        (source := tmp_path / "in/panda.csv").write_text(as_csv(rows))
    summary = wdsvid.pack(source, tmp_path / "out")
    assert (summary.found, summary.packed) == (7, 4)
    assert [
        "lost.json" in one.cause or "2 timestamps and 1" in one.cause for one in summary.refused
    ] == [True, False, False]
    assert "HTML" in summary.refused[1].cause
    dataset = wdsvid.Dataset(tmp_path / "out")
    assert [
        (
            one["source"],
            one["caption"],
            one["meta"]["matching_score"],
            numbers(one["video"].frames()),
        )
        for one in dataset
    ] == [
        (name, *rest)
        for name in ("a.mp4", "b.mp4")
        for rest in [("It's one.", 0.4, [5, 6, 7, 8, 9]), ("Two", 0.5, [26, 27, 28])]
    ]
    with pytest.raises(wdsvid.Error, match=r"positions \[0, 1\]"):
        dataset["a.mp4"]


@pytest.fixture
def foreign(root):
    """As video2dataset writes it. The second download failed."""
    members = {
        "000.json": b'{"status": "success", "caption": "First"}',
        "000.mp4": (root / "clips/a.mp4").read_bytes(),
        "000.txt": b"First",
        "000.wav": write_wav(root / "s.wav", [16384] * 8000, 8000).read_bytes(),
        "001.json": b'{"status": "failed_to_download", "error_message": "Private video"}',
        "001.txt": b"Second",
        "002.cls": b"5",
        "002.mkv": write_numbered(root / "c.mkv", 4).read_bytes(),
    }
    (root / "tars").mkdir()
    (root / "tars/00000.parquet").touch()
    with tarfile.open(root / "tars/00000.tar", "w") as tar:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return root / "tars"


def described(samples):
    return [
        (one["caption"], one["label"], numbers(one["video"].frames())[-1], one["video"].has_audio)
        for one in samples
    ]


def test_other_tars_are_repacked_or_streamed(foreign, tmp_path, caplog):
    summary = wdsvid.pack(foreign, tmp_path / "out")
    assert "sample 001: it has no video (Private video)" in summary.refused[0].cause
    streamed = webdataset.WebDataset(str(foreign / "00000.tar"), shardshuffle=False).map(
        stages.Parse()
    )
    assert (
        described(wdsvid.Dataset(tmp_path / "out"))
        == described(streamed)
        == [("First", None, 49, True), ("", 5, 3, False)]
    )
    assert "sample 001: it has no video" in caplog.text


def test_a_cut_tar_is_reported(foreign, tmp_path):
    with tarfile.open(foreign / "00000.tar") as tar:
        end = tar.getmember("002.cls").offset
    (foreign / "00000.tar").write_bytes((foreign / "00000.tar").read_bytes()[:end])
    summary = wdsvid.pack(foreign, tmp_path / "out")
    assert (summary.packed, "truncated" in summary.refused[0].cause) == (1, True)


def test_our_own_shards_repack_with_everything(people, tmp_path):
    def content(sample):
        parts = [
            (id_, name, part)
            for id_, track in sample["tracks"].items()
            for name, part in track.items()
        ]
        return (
            [sample[key] for key in ("__key__", "caption", "meta")],
            [
                (
                    *names,
                    p.control_frame,
                    p.object_id,
                    p.valid_frames.tolist(),
                    p.detections().tobytes(),
                    p.masks().tobytes(),
                )
                for *names, p in parts
            ],
            sample["video"][::9].frames().tobytes(),
        )

    again = packed(people / "shards", tmp_path / "out", shard_size=1)
    assert len(files_in(tmp_path / "out")) == 11
    assert [*map(content, again)] == [*map(content, wdsvid.Dataset(people / "shards"))]


def test_records_with_arrays(root, tmp_path):
    ids = np.zeros((3, 48, 80), np.uint8)
    ids[:2, 4:9, 5:20], ids[:, 30:, :7] = 1, 2
    boxes = np.array([[5, 4, 20, 9], [5.5, 4, 20, 9], [np.nan] * 4], np.float32)

    def records():
        face = {
            "id": np.int64(4),
            "part": "face",
            "boxes": torch.tensor(boxes),
            "confidences": np.array([0.5, 0.25, 0]),
            "masks": ids == 1,
        }
        hand = {
            "id": 4,
            "part": "hand",
            "boxes": {2: (0, 30, 7, 48)},
            "masks": {2: ids[2], 0: ids[0]},
            "mask_id": 2,
        }
        video = root / "clips/é b.mp4"
        yield {
            "video": video.read_bytes(),
            "source": "one",
            "label": np.int32(2),
            "score": np.float32(0.5),
            "meta": {"k": (1, 2)},
            "tracks": [face, hand],
        }
        yield {"video": video, "source": "short", "tracks": [{**face, "masks": ids[:2] == 1}]}
        yield {"video": video, "source": "several", "tracks": [{**face, "masks": ids}]}
        yield {"video": video, "source": "small", "tracks": [{**face, "masks": ids[:, :9] == 1}]}
        yield {"caption": "no video"}

    summary = wdsvid.pack(records(), tmp_path / "out")
    causes = {one.source: one.cause for one in summary.refused}
    expected = {
        "several": "several values",
        "record 4": "needs `video`",
        "short": "array of 2 frames",
        "small": "80x9",
    }
    assert causes.keys() == expected.keys() and all(
        text in causes[name] for name, text in expected.items()
    )
    (sample,) = wdsvid.Dataset(tmp_path / "out")
    face, hand = sample["tracks"][4].values()
    assert (sample["label"], sample["meta"]) == (2, {"score": 0.5, "k": [1, 2]})
    np.testing.assert_array_equal(face.boxes(), boxes)
    np.testing.assert_array_equal(face.confidences(), [0.5, 0.25, np.nan])
    np.testing.assert_array_equal(face.masks(), ids == 1)
    np.testing.assert_array_equal(hand.masks([0, 2]), ids[[0, 2]] == 2)
    assert (face.valid_frames.tolist(), hand.valid_frames.tolist()) == ([0, 1], [0, 2])


@pytest.mark.parametrize(
    ("name", "text", "columns"),
    [
        ("m.csv", "Video\npath,start,end,start_frame,end_frame\nclips/a,0,2E-01,,", {}),
        ("m.csv", "path,s,e,start_frame,end_frame\nclips/a,0,0.2,0,25", {"start": "s", "end": "e"}),
        ("m.csv", "path,start,end\nclips/a,0,5", {"start_frame": "start", "end_frame": "end"}),
        ("m.jsonl", '{"path": "clips/a", "end": 0.2}', {}),
    ],
)
def test_no_span_is_overlooked(root, name, text, columns):
    (root / name).write_text(text)
    assert len(packed(root / name, root / "out", columns=columns)[0]["video"]) == 5


@pytest.mark.parametrize("cell", ["", "\"[['0:00:01.000', '0:00:0\""])
def test_damaged_timestamps_do_not_give_the_whole_video(root, cell):
    (root / "m.csv").write_text(f"videoID,timestamp,caption\nclips/a,{cell},\"['x', 'y']\"")
    assert "timestamp is" in refusal(root / "m.csv", root / "out")


def test_stray_quotation_marks(root):
    (root / "m.tsv").write_text('path\tcaption\nclips/a\t"Hello" she said\nclips/é b\t5" tall')
    assert [one["caption"] for one in packed(root / "m.tsv", root / "out")] == [
        '"Hello" she said',
        '5" tall',
    ]
    (root / "m.tsv").write_text('path\tcaption\nclips/a\t"Hello\nclips/é b\ttwo')
    with pytest.raises(wdsvid.Error, match="not closed"):
        packed(root / "m.tsv", root / "out2")


def test_sound_and_label_columns(root):
    sound = write_wav(root / "sound/a.wav", [99] * 800, 8000)
    (root / "m.csv").write_text('path,audio,label\nclips/a,sound/a,3\nclips/é b,no,"1,2"')
    assert [
        (one["video"].has_audio, one["label"]) for one in packed(root / "m.csv", root / "out")
    ] == [(True, [3]), (False, [1, 2])]
    files = {"video": root / "clips/a.mp4", "audio": sound}
    (root / "m.parquet").write_bytes(
        as_parquet(
            [{key: {"bytes": path.read_bytes(), "path": path.name} for key, path in files.items()}]
        )
    )
    (sample,) = packed(root / "m.parquet", root / "embedded")
    assert (sample["video"].has_audio, sample["meta"]) == (True, {"audio": "a.wav"})


def test_dotted_names_in_a_tar_are_separate_videos(root):
    with tarfile.open(root / "dots.tar", "w") as tar:
        for stem, name in (("clip_1.5", "a"), ("clip_1.7", "é b")):
            (root / "caption").write_text(name)
            tar.add(root / f"clips/{name}.mp4", f"{stem}.mp4")
            tar.add(root / "caption", f"{stem}.txt")
    assert [
        (one["source"], one["caption"], len(one["video"]))
        for one in packed(root / "dots.tar", root / "out")
    ] == [("dots.tar/clip_1.5.mp4", "a", 50), ("dots.tar/clip_1.7.mp4", "é b", 3)]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("v/250.mp4", "v/250.mp4"),
        ("./v//250.mp4", "v/250.mp4"),
        ("v/../v/250.mp4", "v/250.mp4"),
        ("v\\250.mp4", "v/250.mp4"),
        (" v/250.mp4", "v/250.mp4"),
        ("v/250.MP4", "v/250.mp4"),
        ("v/250", "v/250.mp4"),
        ("{root}/v/250.mp4", "v/250.mp4"),
        ("v/\0.mp4", None),
        (None, None),
    ],
)
def test_an_odd_row_among_hundreds_of_plain_ones(tmp_path, written, name):
    (tmp_path / "v").mkdir()
    rows = [{"path": f"v/{n}.mp4", "text": f"c{n}", "label": n, "end": n + 1} for n in range(400)]
    for n, row in enumerate(rows):
        (tmp_path / row["path"]).write_bytes(bytes(n + 1))
    expected = [(row["path"], n + 1, f"c{n}", n, n + 1) for n, row in enumerate(rows)]
    rows[250]["path"] = written and written.format(root=tmp_path)
    (tmp_path / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))

    found = find_inputs(tmp_path / "m.jsonl", Options())
    seen = [
        (one.name, one.origin.size(), details.caption, details.label, one.span.end)
        for one in found.records
        for details in [one.read_details(TextReader())]
    ]
    assert seen == (expected if name else expected[:250] + expected[251:])
    assert [one.source for one in found.refusals] == ([] if name else ["m.jsonl, line 251"])


def test_the_folder_of_videos_is_found_though_the_first_is_missing(tmp_path):
    write_numbered(tmp_path / "videos/b.mp4", 3)
    (tmp_path / "m.csv").write_text("path,caption\na.mp4,A\nb.mp4,B")
    summary = wdsvid.pack(tmp_path / "m.csv", tmp_path / "out", quiet=True)
    assert [one.source for one in summary.refused] == ["a.mp4"]
    assert wdsvid.Dataset(tmp_path / "out")["videos/b.mp4"]["caption"] == "B"


def test_an_open_quotation_mark_does_not_make_each_row_read_the_file(tmp_path, monkeypatch):
    write_numbered(tmp_path / "a.mp4", 3)
    (tmp_path / "m.csv").write_text("path,label\n" + "a.mp4,1\n" * 50 + '"a.mp4,1\na.mp4,1')
    readings, read_rows = [], tables.Table.rows
    monkeypatch.setattr(tables.Table, "rows", lambda *a: readings.append(a) or read_rows(*a))
    with pytest.raises(wdsvid.Error, match="line 52: a quotation mark is not closed"):
        wdsvid.pack(tmp_path / "m.csv", tmp_path / "out", quiet=True)
    assert len(readings) == 2
