"""What the rows of manifests and the lines of lists mean, and what is refused as ambiguous."""

import json
from pathlib import Path

import pytest
from PIL import Image

import wdsvid
from tests.helpers import invoke, packed, stored_files
from tests.scenes import numbered_jpegs, write_images, write_numbered
from tests.sources.building import Pack, clip, write

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture(autouse=True)
def videos(here):
    write({"a.mp4": clip(10), "b.mp4": None, "c.mp4": None})
    write_images(Path("imgs"), numbered_jpegs(10))


@pytest.mark.parametrize(
    ("text", "frames"),
    [
        ("path,start_frame,stop_frame\na.mp4,1,3\na.mp4,7,9", [[1, 2], [7, 8]]),
        ("path,start,end\na.mp4,,0.08\na.mp4,0.32,", [[0, 1], [8, 9]]),
        ("path,start_frame,end_frame\nimgs,8,", [[8, 9]]),
        ('path,text,timestamp\na.mp4,Ant.,"[(0, 0.04), (0.04, 0.08)]"', [[0], [1]]),
    ],
)
def test_spans(text, frames):
    done = Pack(write({"m.csv": text}))
    assert (done.frames, done.refused) == (frames, [])
    assert done.each("caption") == ["Ant." * ("Ant." in text)] * len(frames)
    assert "past the end" not in done.said


def test_a_blank_end_is_stored_as_the_videos_and_known_again():
    done = Pack(write({"m.csv": "path,start,end\na.mp4,0.2,\na.mp4,0.2,0.4"}))
    assert done.each("span") == [{"unit": "seconds", "start": 0.2, "end": 0.4}]
    assert "listed twice" in done.refused[0]
    again = wdsvid.pack(write({"m.csv": "path,start,end\na.mp4,0.2,"}), "out", append=True)
    assert (again.packed, again.already_packed) == (0, 1)
    assert packed("out", "repacked").keys() == done.each("__key__")


@pytest.mark.parametrize(
    ("header", "note"), [("start,until", "start has no end"), ("begin,end", "end has no start")]
)
def test_half_a_pair_is_noted(header, note):
    assert note in Pack(write({"m.csv": f"path,{header}\na.mp4,0.1,0.2"})).said


def test_times_rounded_to_milliseconds():
    write_images(Path("thirty"), numbered_jpegs(24))
    packed("thirty", "source", source_fps=30)
    mp4 = next(iter(stored_files(Path("source"), Path("x")).values()))
    rows = [
        f"{name},{n / 30:.3f},{(n + 2) / 30:.3f}"
        for name in (mp4, "thirty")
        for n in range(0, 24, 2)
    ]
    done = Pack(write({"m.csv": "\n".join(["path,start,end", *rows])}), source_fps=30)
    assert done.frames == [[n, n + 1] for n in range(0, 24, 2)] * 2


def test_a_clip_that_is_already_trimmed_is_not_cut_again():
    write_numbered(Path("k.mp4"), 50)
    done = Pack(write({"m.csv": "path,time_start,time_end\nk.mp4,1,3\na.mp4,,"}))
    assert done.each("source") == ["a.mp4"]
    assert "--column start=" in done.refused[0]
    assert len(Pack("m.csv", columns={"start": ""}).frames[0]) == 50


@pytest.mark.parametrize(
    "cell", ["['A.', \"It's.\"]", "['A.'\n \"It's.\"]", '["A.", "It\\u0027s."]']
)
def test_a_list_of_captions_in_a_cell(cell):
    quoted = cell.replace('"', '""')
    done = Pack(write({"m.csv": f'path,text\na.mp4,"{quoted}"\nb.mp4,[music]'}))
    assert done.each("caption") == ["A.", "[music]"]
    assert done.each("meta") == [{"text": ["A.", "It's."]}, {}]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("path;label\na.mp4;3,0\nb.mp4;4,00", [3, 4]),
        ("path;label\na.mp4;3,0\nb.mp4;4,5", [[3, 0], [4, 5]]),
        ('path,label\na.mp4,"3,0"', [[3, 0]]),
        ("a.mp4;3,0\nb.mp4;4,0", [3, 4]),
        ("path,label\na.mp4,[" + " 0 " * 40 + "-1]", [[0] * 40 + [-1]]),
    ],
)
def test_labels(text, labels):
    assert Pack(write({"m.csv": text})).each("label") == labels


@pytest.mark.parametrize("gap", ["\t", ","])
def test_stray_quotation_marks_swallow_no_rows(gap):
    text = 'path,text\na.mp4,"Stop\nb.mp4,a dog\nc.mp4,a screen of 27"\n'.replace(",", gap)
    with pytest.raises(wdsvid.Error, match="line 2: a quotation mark is not closed"):
        Pack(write({"m.csv": text}))


def test_tracks_in_a_row():
    track = {"id": 1, "part": "face", "boxes": [{"frame": 2, "box": [1, 1, 9, 9]}]}
    rows = [{"path": "a.mp4", "tracks": [track]}, {"path": "b.mp4", "tracks": 2}]
    done = Pack(write({"m.jsonl": "\n".join(map(json.dumps, rows))}))
    assert done.samples[0]["tracks"][1]["face"].valid_frames.tolist() == [2]
    assert done.each("meta") == [{}, {"tracks": 2}]


@pytest.mark.parametrize(
    ("line", "form", "frames", "label"),
    [
        ("a.mp4 2 3 5", "label-range", [3, 4], 2),
        ("a.mp4 7 0 2", "label-range", [0, 1], 7),
        ("a.mp4 2 3 5", "range", [1, 2], 5),
        ("b.mp4 3 17 42", "labels", [0, 1, 2, 3], [3, 17, 42]),
        ("imgs 2 3 127", "offset", [2, 3, 4], 127),
    ],
)
def test_a_doubtful_list_asks_for_its_form(line, form, frames, label):
    with pytest.raises(wdsvid.Error, match="--list-form"):
        Pack(write({"l.txt": line}))
    done = Pack("l.txt", list_form=form)
    assert (done.frames, done.each("label")) == ([frames], [label])
    assert f"(--list-form {form})" in done.said


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a,0902,0.031,0.162,0.889,0.995,80,0", "0.031 is no frame number or label"),
        ("imgs 6", "too few numbers"),
        ("a " + "1 " * 30_000, "over the limit of 50,000"),
    ],
    ids=["AVA", "no count", "long"],
)
def test_a_line_that_is_unlike_the_others(line, cause):
    done = Pack(write({"l.txt": f"b 4 1\n{line}\nc 4 2"}), list_form="count")
    assert done.each("label") == [1, 2]
    assert cause in done.refused[0]


def test_a_name_that_begins_with_a_hash():
    write({"#20.mp4": None, "l.txt": "# A comment.\n#20.mp4 1\n#gone.mp4 5\nb.mp4 2"})
    done = Pack("l.txt")
    assert (done.each("label"), done.refused) == ([1, 2], [])


@pytest.mark.parametrize(("line", "first"), [("imgs 1 10 3", 0), ("imgs 4 8 3", 3)])
def test_flow_that_counts_from_0_stays_with_frames_that_count_from_1(line, first):
    for n in range(9):
        for axis in "xy":
            Image.new("L", (80, 48), 20 * n).save(f"imgs/flow_{axis}_{n:05d}.jpg")
    Pack(write({"l.txt": line}), list_form="range")
    stages = wdsvid.stages
    pipeline = [stages.SampleClip(3, start="first"), stages.AddFlow(1), stages.Decode()]
    (batch,) = wdsvid.Loader("out", pipeline)
    assert (batch["flow"][0, :, 0, 0, 5, 5] / 20).round().tolist() == [first, first + 1, first + 2]


@pytest.mark.parametrize(
    ("encoding", "caption"),
    [
        ("gb18030", "一个男人在街上走路，天气很好"),  # noqa: RUF001
        ("cp932", "男性が通りを歩いています。"),
        ("cp949", "한 남자가 거리를 걷고 있습니다."),
        ("cp1252", "Un café près de la forêt."),
    ],
)
def test_other_encodings_are_read_and_named(encoding, caption):
    write({"m.csv": f"path,text\r\na.mp4,{caption}\r\nb.mp4,".encode(encoding)})
    write({"b.txt": caption.encode(encoding)})
    done = Pack("m.csv")
    assert done.each("caption") == [caption] * 2
    for name in ("m.csv", "b.txt"):
        assert f"Read as {encoding}, not UTF-8: 1 file, {name}. --encoding" in done.said


def test_the_encoding_can_be_given():
    write(
        {
            "m.csv": "path,text\na.mp4,Привет\nb.mp4,".encode("cp1251"),
            "b.txt": "мир".encode("cp1251"),
        }
    )
    assert invoke("pack", "m.csv", "-o", "given", "--encoding", "cp1251").exit_code == 0
    assert [one["caption"] for one in wdsvid.Dataset("given")] == ["Привет", "мир"]
    done = Pack(
        write({"m.csv": "path,text\na.mp4,café\nc.mp4,caf".encode() + b"\xc3"}), encoding="utf-8"
    )
    assert done.each("caption") == ["café", "caf\ufffd"]
    assert "are not utf-8, in 1 file, m.csv" in done.said
    with pytest.raises(wdsvid.UsageError, match="encoding is 'klingon'"):
        Pack("m.csv", encoding="klingon")


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("m.csv", "a.mp4,one\0two,", "NUL"),
        ("m.csv", f"a.mp4,,{'x' * 50_001}", "limit of 50,000"),
        ("m.csv", f"a.mp4,{'x' * 1_000_001},", "limit of 1,000,000"),
        ("m.csv", f'a.mp4,,"[{"1," * 2_000_000}]"', "limit of 4,000,000"),
        ("m.jsonl", '{"path": "a.mp4", "x": ' + "[" * 500 + "]" * 500 + "}", "limit of 100 levels"),
    ],
    ids=["NUL", "label", "caption", "row", "depth"],
)
def test_a_bad_row_costs_only_itself(name, row, cause):
    around = (
        ["path,text,label", "b.mp4,café,"]
        if name == "m.csv"
        else ["", '{"path": "b.mp4", "text": "café"}']
    )
    done = Pack(write({name: row.join(f"\n{one}\n" for one in around)}))
    assert done.each("caption") == ["café"]
    assert cause in done.refused[0]


@pytest.mark.parametrize("option", [{"source_fps": "1e400000000"}, {"shard_size": "9" * 400}])
def test_absurd_numbers_are_usage_errors(option):
    with pytest.raises(wdsvid.UsageError, match="give"):
        Pack("a.mp4", **option)


def test_a_caption_of_several_lines_may_have_tabs():
    done = Pack(write({"m.tsv": 'path\ttext\ttracks\na.mp4\t"Scene:\n\t- dog"\t[{1:2}]'}))
    assert done.each("caption") == ["Scene:\n\t- dog"]
