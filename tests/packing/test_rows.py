"""Rows of one video are each a sample, and the video is stored once."""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import webdataset

import wdsvid
from tests.helpers import invoke, numbers, packed
from tests.http_server import serving
from tests.make_hard_videos import paint
from tests.packing.with_fields import tree
from tests.scenes import write_video, write_wav
from tests.sources.building import Pack, clip, photo, write
from wdsvid import stages
from wdsvid.packing import rows as packing_rows
from wdsvid.packing import shard_work
from wdsvid.packing.prepare import prepare
from wdsvid.shards.dataset import subset_of
from wdsvid.shards.format import blocks, requirements
from wdsvid.sources.origins import MediaFile
from wdsvid.sources.record import Details, Record

FACE = {"id": 1, "part": "face", "boxes": [{"frame": 5, "box": [1, 2, 30, 40]}]}
# Each is a source, its span, a caption, a label, a score, and the numbers on its frames.
MIXED = [
    ("a.mp4", None, "one", 1, 0.5, [*range(10)]),
    ("b.mp4", None, "alone", None, 1, [20, 21, 22, 23]),
    ("a.mp4", (4, 7), "cut", 2, 2, [4, 5, 6]),
    ("c.png", None, "", 7, 3, [40]),
    ("a.mp4", None, 'é "two"\n\\', [3, 4], 4, [*range(10)]),
    ("a.mp4", (4, 7), "cut", 2, 5, [4, 5, 6]),
    ("c.png", None, "still", "text", 6, [40]),
    ("a.mp4", None, "", None, 7, [*range(10)]),
]
IN_ORDER = [MIXED[n] for n in (0, 4, 7, 2, 5, 1, 3, 6)]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def jsonl(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def mixed(rows=MIXED):
    """Spans, a still, tracks and a field, with the rows of a video far apart."""
    write({"in/a.mp4": clip(10), "in/b.mp4": clip(4, 20), "in/c.png": photo(40, "PNG")})
    return [
        {"video": f"in/{name}", "source": name, "caption": caption, "label": label, "score": score}
        | dict(zip(("start_frame", "end_frame"), span or (), strict=False))
        | ({"tracks": [FACE]} if name == "a.mp4" else {})
        | {"fields": {"pose": {"array": np.arange(10), "per": "frame"}} if name == "a.mp4" else {}}
        for name, span, caption, label, score, _ in rows
    ]


def assert_is_mixed(samples, expected=IN_ORDER):
    for sample, (name, _, caption, label, score, frames) in zip(samples, expected, strict=True):
        assert Path(sample["source"]).stem[0] == name[0]
        assert (sample["caption"], sample["label"]) == (caption, label)
        assert (sample["meta"], numbers(sample["video"].frames())) == ({"score": score}, frames)
        if name == "a.mp4":
            assert np.asarray(sample["fields"]["pose"]).tolist() == frames
            assert sample["tracks"][1]["face"].valid_frames.tolist() == [frames.index(5)]


def videos_in(folder):
    names = []
    for path in sorted(Path(folder).glob("*.tar")):
        with tarfile.open(path) as tar:
            names += [name for name in tar.getnames() if name.endswith(".mp4")]
    return names


def test_a_llava_json_gives_every_row_once_an_epoch_in_hardly_more_bytes():
    noise = np.random.default_rng(0).integers(0, 256, (8, 48, 240, 3), np.uint8)
    Path("videos").mkdir()
    for n in range(4):
        frames = [np.concatenate([paint(n, (240, 96), (40, 200, 70)), one]) for one in noise]
        write_video(Path(f"videos/{n}.mp4"), frames)
    entries = [
        {
            "id": f"{n}_{question}",
            "video": f"videos/{n}.mp4",
            "conversations": [
                {"from": "human", "value": f"<video>\nWhat happens in part {question} of it?"},
                {"from": "gpt", "value": f"The number {n} stays above a field of noise. " * 4},
            ],
        }
        for question in range(3)
        for n in range(4)
    ]
    write({"three.json": json.dumps(entries), "one.json": json.dumps(entries[:4])})
    dataset, _ = packed("three.json", "three"), packed("one.json", "one")
    three, one = (sum(map(len, tree(Path(name)).values())) for name in ("three", "one"))
    assert one < three <= 1.05 * one
    assert len(set(dataset.keys())) == 12

    loader = wdsvid.Loader(dataset, [stages.SampleClip(2), stages.Decode()], 3, num_workers=0)
    orders = []
    for epoch in range(2):
        loader.set_epoch(epoch)
        seen = [
            pair for batch in loader for pair in zip(batch["meta"], batch["video"], strict=True)
        ]
        orders.append([meta["id"] for meta, _ in seen])
        assert {meta["id"]: meta["conversations"] for meta, _ in seen} == {
            entry["id"]: entry["conversations"] for entry in entries
        }
        for meta, video in seen:
            assert numbers(video.movedim(1, -1)[:, :96]) == [int(meta["id"][0])] * 2
    assert [*map(len, orders)] == [12, 12]
    assert orders[0] != orders[1]


def test_rows_of_spans_and_stills_share_their_tracks_and_fields(capsys):
    summary = wdsvid.pack(mixed(), "out", workers=1)
    assert_is_mixed(dataset := wdsvid.Dataset("out"))
    assert (summary.found, summary.packed, summary.videos, summary.unannotated) == (8, 8, 4, 0)
    said = capsys.readouterr().out
    assert "Packed 8 rows of 4 videos and stills into" in said
    assert "3 videos and stills had several rows, 7 in all" in said
    assert len(videos_in("out")) == 4
    first = videos_in("out")[0].removesuffix(".mp4")
    assert (keys := dataset.keys())[:3] == [first, f"{first}-r1", f"{first}-r2"]
    assert [dataset[key]["meta"]["score"] for key in keys] == [r[4] for r in IN_ORDER]
    assert_is_mixed(wdsvid.Dataset("out/shard-000000.tar"))
    with serving(Path.cwd()) as server:
        assert_is_mixed(wdsvid.Dataset(f"{server.url}/out"))
    for where, chosen in (
        ("not has_caption", [7, 3]),
        ("4 in label", [4]),
        ("meta.score > 6", [7]),
    ):
        assert_is_mixed(wdsvid.Dataset("out", where), [MIXED[n] for n in chosen])


def test_shuffling_and_transcoding_keep_each_row_in_its_place():
    keys = packed(mixed(), "plain", workers=1).keys()
    dataset = packed(mixed(), "out", workers=1, shuffle=True, transcode=True)
    assert_is_mixed(dataset[key] for key in keys)
    assert (len(dataset), len(videos_in("out"))) == (8, 4)


def test_packing_again_and_indexing_again_give_the_same():
    keys = packed(mixed(), "out", workers=1).keys()
    assert_is_mixed(again := packed("out", "again", workers=1))
    assert (again.keys(), len(videos_in("again"))) == (keys, 4)
    assert wdsvid.pack("again", "out", append=True, quiet=True).already_packed == 8
    before = tree(Path("out"))
    for path in [*Path("out").rglob("*.wdsidx"), Path("out/wdsvid.json")]:
        path.unlink()
    assert "Indexed 8 samples" in invoke("index", "out", "--workers", 1).stdout
    assert tree(Path("out")) == before
    assert "0 problems in 8 samples" in invoke("verify", "out", "--deep", "--workers", 1).stdout


def test_tasks_and_a_continued_pack_give_the_same_bytes(monkeypatch):
    options = {"shard_size": 1, "workers": 1, "quiet": True}
    wdsvid.pack(mixed(), "whole", **options)
    for task in ("1/2", "0/2"):
        wdsvid.pack(mixed(), "tasks", task=task, **options)
    assert "8 rows of 4 videos and stills" in invoke("merge", "tasks").stdout

    def stop_at_the_last(name, file, entries, foreign, write_shard=shard_work.write_shard):
        if name == "shard-000002.tar":
            raise KeyboardInterrupt
        return write_shard(name, file, entries, foreign)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shard_work, "write_shard", stop_at_the_last)
        wdsvid.pack(records := mixed(), "stopped", **options)
    with pytest.raises(wdsvid.Error, match="has changed since"):
        wdsvid.pack([*records[:-1], records[-1] | {"caption": "new"}], "stopped", **options)
    wdsvid.pack(records, "stopped", **options)
    assert tree(Path("tasks")) == tree(Path("stopped")) == tree(Path("whole"))


def test_extracted_rows_pack_again():
    packed(mixed(), "out", workers=1)
    assert "Wrote 8 samples" in invoke("extract", "out", "-o", "files").stdout
    assert len([*Path("files").glob("*.mp4")]) == 3
    done = Pack("files")
    assert_is_mixed(sorted(done.samples, key=lambda one: one["meta"]["score"]), MIXED)
    assert "Not used" not in done.said
    invoke("extract", "out", "-o", "some", "--where", "meta.score >= 4")
    assert_is_mixed(sorted(Pack("some").samples, key=lambda one: one["meta"]["score"]), MIXED[4:])


def test_a_file_of_rows_adds_to_what_its_video_has():
    lines = ['{"q": 1}', "", '{"Caption": "own"}', "{", json.dumps({"tracks": [FACE]})]
    write({"in/a.mp4": None, "in/a.json": '{"caption": "shared", "label": 3, "q": 0}'})
    write({"in/a.rows.jsonl": "\n".join(lines), "in/b.mp4": None, "in/b.rows.jsonl": ""})
    done = Pack("in")
    assert (done.each("caption"), done.each("label")) == (["shared", "own"], [3, 3])
    assert done.each("meta") == [{"q": 1}, {"q": 0}]
    for cause in ("jsonl, line 4: it is not valid", "line 5: rows share", "it lists no rows"):
        assert cause in done.said


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tracks": []}, "row ('odd') has another set of tracks than"),
        ({"tracks": [FACE | {"id": 2}]}, "has another set of tracks than"),
        ({"fields": {}}, "has another field pose than"),
        ({"fields": {"pose": {"array": -np.arange(10), "per": "frame"}}}, "another field pose"),
        ({"fields": {"pose": {"array": np.arange(10)}}}, "another field pose"),
        ({"audio": "in/other.wav"}, "has another sound than"),
        ({"video": "in/b.mp4"}, "listed twice, as different files"),
        ({"video": clip(10, 1)}, "listed twice, as different files"),
        ({"caption": "one"}, "listed twice, but is packed once"),
        ({"caption": "\0"}, "holds a NUL"),
    ],
)
def test_a_row_that_cannot_share_the_video_is_refused_and_the_others_stay(change, cause):
    first, last = mixed([MIXED[0], MIXED[4]])
    write_wav(Path("in/other.wav"), [1] * 800, 8000)
    done = Pack(records := [first, first | {"caption": "odd"} | change, last])
    assert_is_mixed(done.samples, [MIXED[0], MIXED[4]])
    (refusal,) = done.summary.refused
    assert (refusal.source, cause in refusal.cause, done.summary.found) == ("a.mp4", True, 3)
    again = wdsvid.pack(records, "out", append=True, quiet=True)
    assert (again.packed, again.already_packed) == (0, 3 if "packed once" in cause else 2)


def test_signed_urls_are_rows_only_of_the_same_file():
    write({"www/a.mp4": None, "www/other.mp4": clip(4, 9)})
    with serving(Path("www")) as server:
        server.file_of = lambda name: "other.mp4" if name.endswith("-2") else name.partition("?")[0]
        urls = [f"{server.url}/a.mp4?token=secret-number-{n}" for n in range(3)]
        done = Pack([{"video": url, "label": n} for n, url in enumerate(urls)])
    assert (done.each("label"), len(done.refused)) == ([0, 1], 1)
    assert "as different files" in done.said
    assert "secret" not in done.said


def test_every_row_of_a_bad_video_is_refused():
    write({"bad.mp4": b"no video", "a.mp4": None})
    done = Pack(write({"m.csv": "path,text\nbad.mp4,x\nbad.mp4,y\na.mp4,z"}))
    assert (done.summary.found, done.each("caption"), len(done.refused)) == (3, ["z"], 2)


def test_a_video_with_too_many_rows_is_refused_whole(monkeypatch):
    monkeypatch.setattr(packing_rows, "MOST_ROWS", 2)
    video = MediaFile(write({"a.mp4": None}))
    job = [Record("a.mp4", video, Details(caption)) for caption in "xyz"]
    settings = SimpleNamespace(encoding=None)
    causes = [one.cause for one in prepare(settings, Path.cwd(), job).results]
    assert ["it has 3 rows, over the limit of 2" in one for one in causes] == [True] * 3


def test_a_table_that_no_reader_would_take_is_not_written(monkeypatch):
    monkeypatch.setattr(blocks, "_LARGEST_BLOCK", 100)
    with pytest.raises(wdsvid.Error, match="smaller --shard-size"):
        blocks.BlockWriter().add(["a row"] * 100)


@pytest.mark.parametrize(
    ("captions", "cause"),
    [
        ("xyz", None),
        ("xy", "another set of rows (3 rows, not 2)"),
        ("xyzw", "another set of rows (3 rows, not 4)"),
        ("xzy", "another caption"),
        ("xyw", "another caption"),
    ],
)
def test_append_passes_over_the_same_rows_and_refuses_others(captions, cause):
    write({"a.mp4": None, "b.mp4": clip(4, 9)})
    packed(write({"m.csv": "path,text\na.mp4,x\na.mp4,y\na.mp4,z"}), "out", workers=1)
    lines = "".join(f"a.mp4,{one}\nb.mp4,{n}\n" for n, one in enumerate(captions))
    summary = wdsvid.pack(write({"m.csv": f"path,text\n{lines}"}), "out", append=True, quiet=True)
    count = len(captions)
    assert (summary.packed, summary.already_packed) == (count, 0 if cause else 3)
    assert len(summary.refused) == (count if cause else 0)
    for refusal in summary.refused:
        assert f"a.mp4: it is already packed, with {cause}," in refusal.cause
        assert ("wdsvid layer add" in refusal.cause) == ("caption" in cause)
    expected = [*"xyz", *map(str, range(count))]
    assert [one["caption"] for one in wdsvid.Dataset("out")] == expected


@pytest.mark.parametrize("by", ["source", "key"])
def test_split_keeps_the_rows_together(by):
    dataset, sides = packed(mixed(), "out", workers=1), set()
    for seed in range(20):
        held = {one["meta"]["score"] for one in dataset.split(0.5, seed=seed, by=by)[1]}
        groups = {0.5, 4, 7}, {2, 5}, {3, 6}
        assert all(group <= held or not group & held for group in groups)
        sides.add((4 in held, 5 in held))
    assert len(sides) == (4 if by == "key" else 2)


def test_info_counts_a_video_once_and_preview_shows_each_row():
    packed(mixed(), "out", workers=1)
    assert "8 samples, the rows of 4 videos, in 1 shard" in invoke("info", "out").stdout
    for where, counts in (("frames > 0", [8, 4, 18]), ("meta.score >= 4", [4, 3, 14])):
        info = json.loads(invoke("info", "out", "--json", "--where", where).stdout)
        assert [info[name] for name in ("samples", "videos", "frames")] == counts
    assert "Drew 2 samples" in invoke("preview", "out", "-o", "c.html", "--key", "c.png").stdout
    assert "row 1" in Path("c.html").read_text(encoding="utf-8")


def test_stock_webdataset_gives_every_row_or_says_how():
    keys = packed(mixed(), "out", workers=1).keys()
    stream = webdataset.WebDataset("out/shard-000000.tar", shardshuffle=False)
    assert_is_mixed(samples := list(stream.compose(stages.Parse.rows).map(stages.Parse(seed=1))))
    assert [one["__key__"] for one in samples] == keys
    assert len({one["__seed__"] for one in samples}) == 8
    with pytest.raises(wdsvid.UsageError, match=r"it has 3 rows.*compose\(stages.Parse.rows\)"):
        list(stream.map(stages.Parse()))


def test_damage_to_a_row_is_found_and_spares_the_others():
    dataset = packed(mixed(), "out", workers=1)
    tar = Path("out/shard-000000.tar")
    tar.write_bytes(tar.read_bytes().replace(b"two", b"too", 1))
    with pytest.raises(wdsvid.Error, match="-r1: its json member fails its checksum"):
        dataset[1]
    assert_is_mixed(dataset.without([1]), IN_ORDER[:1] + IN_ORDER[2:])
    result = invoke("verify", "out", "--workers", 1)
    assert (result.exit_code, f"{dataset.keys()[0]}: its json" in result.stdout) == (1, True)


def test_a_reader_that_knows_no_rows_refuses_them(monkeypatch):
    packed(mixed(), "out", workers=1)
    assert json.loads(Path("out/wdsvid.json").read_text())["wdsvid_version"] == 2
    monkeypatch.setattr(requirements, "UNDERSTOOD", ("v1",))
    with pytest.raises(wdsvid.Error, match="requires 'rows'"):
        wdsvid.Dataset("out/shard-000000.tar")
    stream = webdataset.WebDataset("out/shard-000000.tar", shardshuffle=False).decode()
    assert ["rows" in one["json"]["requires"] for one in stream] == [True, True, False, True]


def test_a_row_is_read_without_the_thousands_of_others():
    write({"a.mp4": None})
    rows = ({"video": "a.mp4", "caption": f"{n} " * 100, "n": n} for n in range(3000))
    catalog = subset_of(packed(write({"m.jsonl": jsonl(rows)}), "out", workers=1)).catalog
    assert Path("out/shard-000000.tar").stat().st_size > 1_400_000
    for n in (0, 255, 256, 2999):
        sample = catalog.read(0, n, file := catalog.open(0))
        assert (sample["meta"], sample["caption"]) == ({"n": n}, f"{n} " * 100)
        assert file.bytes_read < 40_000
