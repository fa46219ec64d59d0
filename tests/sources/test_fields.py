"""How each layout finds the fields of its videos, and what it says of those that are wrong."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from PIL import Image

import wdsvid
from tests.helpers import invoke
from tests.sources.building import Pack, clip, npy, photo, tar_of, write

pytestmark = pytest.mark.usefixtures("here")

A, B = [10, 11, 12, 13], [20, 21, 22, 23]
OF_A, OF_B = clip(4, 10), clip(4, 20)


def saved(save, *values, **named):
    save(file := io.BytesIO(), *values, **named)
    return file.getvalue()


@pytest.mark.parametrize(
    ("where", "a", "b"),
    [
        (".depth.mp4", "in/x/a.depth.mp4", "in/y/b.depth.MP4"),
        (".depth", "in/x/a.depth.mp4", "in/y/b.mp4.depth.mov"),
        ("_depth.mp4", "in/x/a_depth.mp4", "in/y/b_depth.mp4"),
        ("depth", "depth/x/a.mp4", "depth/y/b.mov"),
        ("in/depth", "in/depth/x/a.mp4", "in/depth/y/b.mp4"),
    ],
)
def test_an_ending_or_a_folder_gives_fields_that_are_no_samples(where, a, b):
    write({"in/x/a.mp4": None, "in/y/b.mp4": None, a: OF_A, b: OF_B})
    packed = Pack("in", fields={"depth": where})
    assert packed.field("depth") == {"x/a.mp4": A, "y/b.mp4": B}
    assert packed.each("label") == [0, 1]
    assert "with the field depth" in packed.said
    assert "Not used" not in packed.said


def test_a_folder_may_stand_for_the_one_beside_it():
    write({"in/videos/a.mp4": None, "in/depth/a.mp4": OF_A})
    assert Pack("in", fields={"depth": "in/depth"}).field("depth") == {"videos/a.mp4": A}
    write({"in/more/a.mp4": None})
    with pytest.raises(wdsvid.Error, match=r"depth/a\.mp4 could be that of"):
        Pack("in", fields={"depth": "in/depth"})


def test_without_the_option_the_summary_points_to_it():
    write({"in/a.mp4": None, "in/a.depth.mp4": None, "in/a.2.mp4": None, "in/a.npy": npy(A)})
    packed = Pack("in")
    assert len(packed.samples) == 3
    assert "1 video, in/a.depth.mp4. --field takes" in packed.said
    assert "in/a.npy. --field packs arrays" in packed.said


def test_the_command_takes_several_with_settings():
    write({"in/a.mp4": None, "in/a.depth.mp4": OF_A, "in/a.jpg": photo(7), "heard/a.npy": npy(A)})
    options = "depth=.depth.mp4,interpolation=nearest", "mask=.jpg,aligned", "heard=heard,rate=50/2"
    flags = [part for one in options for part in ("--field", one)]
    assert invoke("pack", "in", "-o", "out", "--workers", 1, "--strict", *flags).exit_code == 0
    fields = wdsvid.Dataset("out")[0]["fields"]
    assert fields.kinds == {"depth": "video", "heard": "array", "mask": "image"}
    assert fields["depth"].interpolation == "nearest"
    assert (fields["mask"].aligned, fields["heard"].rate) == (True, 25)
    assert "same name" in invoke("pack", "in", "-o", "new", *flags, *flags).stderr


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"depth": "dept"}, "dept is not a folder, a column, or an ending"),
        ({"depth": ".depth.mp4"}, "has it for none of the videos, such as a.mp4"),
        ({"depth": ".npy,nearest"}, "no setting 'nearest'"),
        ({"depth": ".npy,interpolation=cubic"}, "not bilinear or nearest"),
        ({"depth": ".npy,per=frame,rate=2"}, "both `per` and `rate`"),
        ({"depth": ".npy,start=2"}, "`start` but no `rate`"),
        ({"depth": ".npy,rate=0"}, "not a number of rows a second"),
        ({"depth": ""}, "give a folder"),
        ({"masks": ".npy"}, "a name that samples already use"),
        ({"a.b": ".npy"}, "letters, digits"),
        ({"a": ".npy", "A": ".npy"}, "only in letter case"),
        ([".npy"], "not a dict"),
    ],
)
def test_a_wrong_option_stops_the_pack(fields, cause):
    write({"in/a.mp4": None, "in/a.npy": npy(A)})
    with pytest.raises(wdsvid.Error) as caught:
        Pack("in", fields=fields)
    assert cause in str(caught.value)
    assert not Path("out/wdsvid.json").exists()


def test_a_missing_field_refuses_its_sample_unless_it_is_optional():
    write({f"in/{name}.mp4": None for name in "abc"})
    write({"d/a.mp4": OF_A, "d/c.mkv": None, "d/c.mov": None})
    packed = Pack("in", fields={"depth": "d"})
    assert packed.field("depth") == {"a.mp4": A}
    assert "in/b.mp4: field depth: it is missing from d." in packed.said
    assert "in/c.mp4: field depth: d/c.mkv and d/c.mov could each be it" in packed.said
    packed = Pack("in", fields={"depth": "d,optional"})
    assert packed.field("depth") == {"a.mp4": A, "b.mp4": None}
    assert "1 video, such as b.mp4, had no depth" in packed.said


def test_the_annotation_json_names_fields_with_no_option():
    fields = {
        "depth": {"video": "other.mp4"},
        "face": {"image": "faces/001.jpg"},
        "seen": {"video": "seen"},
        "camera": {"array": B, "per": "frame"},
        "unknown": None,
    }
    write({"in/a.mp4": None, "in/a.json": json.dumps({"fields": fields, "n": 1})})
    write({"in/other.mp4": OF_A, "in/faces/001.jpg": photo(7)})
    write({f"in/seen/{n:05d}.png": photo(n, "PNG") for n in B})
    for source in "in", ["in/a.mp4", "in/other.mp4"]:
        packed = Pack(source)
        found = [packed.field(name) for name in fields]
        assert found == [{"a.mp4": one} for one in (A, [7], B, B, None)]
        assert packed.each("meta") == [{"n": 1}]
        assert "Not used" not in packed.said


def test_two_videos_may_be_each_others_field():
    write({"in/a.mp4": OF_A, "in/b.mp4": OF_B})
    for one, other in "ab", "ba":
        write({f"in/{one}.json": json.dumps({"fields": {"pair": {"video": f"{other}.mp4"}}})})
    assert Pack("in").field("pair") == {"a.mp4": B, "b.mp4": A}


def test_fields_of_another_shape_are_refused():
    cases = [
        (["depth"], "`fields` has the type list"),
        ({"depth": "a.mp4"}, "field depth: it has the type str"),
        ({"depth": {"file": "a.mp4"}}, "just one of video, image and array"),
        ({"depth": {"video": "a.mp4", "array": [1]}}, "just one of video, image and array"),
        ({"depth": {"video": "a.mp4", "per": "frame"}}, "video fields have no setting 'per'"),
        ({"depth": {"video": [1]}}, "Give a path or bytes"),
        ({"depth": {"array": [[1], [1, 2]]}}, "rows of one length"),
        ({"depth": {"array": ["x"]}}, "not real numbers"),
        ({"depth": {"array": [1], "key": "x"}}, "`key` chooses among"),
        ({"depth": {"array": [1], "rate": 1, "rows": [-1]}}, "row numbers, from 0"),
        ({"caption": {"array": [1]}}, "already use"),
    ]
    rows = [{"video": "a.mp4", "fields": fields} for fields, _ in [*cases, (None, "")]]
    rows = [row | {"start": 0, "end": n + 1} for n, row in enumerate(rows)]
    write({"m.jsonl": "\n".join(map(json.dumps, rows)), "a.mp4": None})
    for source in "m.jsonl", rows:
        packed = Pack(source)
        assert len(packed.samples) == 1
        for refusal, (_, cause) in zip(packed.refused, cases, strict=True):
            assert cause in refusal
            assert "a.mp4" in refusal


def test_a_manifests_columns_are_cut_with_its_spans():
    rows = (
        'path,start_frame,end_frame,Depth,pose,n\na.mp4,1,3,d/x.mp4,"[5,6,7,8]",1\nb.mp4,0,2,,[1],2'
    )
    write({"in/metadata.csv": rows, "in/a.mp4": None, "in/b.mp4": None, "in/d/x.mp4": OF_A})
    packed = Pack("in", fields={"depth": "depth", "pose": "pose,per=frame"})
    assert (packed.field("depth"), packed.field("pose")) == ({"a.mp4": A[1:3]}, {"a.mp4": [6, 7]})
    assert packed.each("meta") == [{"n": "1"}]
    assert "field depth: it is missing" in packed.refused[0]
    assert "Not used" not in packed.said


def test_root_is_where_all_paths_of_a_manifest_start():
    row = {"video": "a.mp4", "pose": "a.npy", "fields": {"depth": {"video": "d.mp4"}}}
    write({"m.jsonl": json.dumps(row), "r/a.mp4": None, "r/a.npy": npy(B), "r/d.mp4": OF_A})
    packed = Pack("m.jsonl", root="r", fields={"pose": "pose"})
    assert (packed.field("depth"), packed.field("pose")) == ({"a.mp4": A}, {"a.mp4": B})


def test_parquet_holds_fields_as_lists_and_as_bytes():
    columns = {
        "video": [{"bytes": clip(), "path": "a.mp4"}],
        "image": [{"bytes": photo(7, "WEBP"), "path": None}],
        "control": [OF_A],
        "embedding": [[0.5, 1.5]],
    }
    pq.write_table(pa.table(columns), "m.parquet")
    packed = Pack("m.parquet", fields={"face": "image", "depth": "control", "e": "embedding"})
    found = [[*packed.field(name).values()] for name in ("face", "depth", "e")]
    assert found == [[[7]], [A], [[0.5, 1.5]]]
    assert packed.each("meta") == [{}]


def test_lists_and_pandas_json_cut_fields_with_their_spans():
    write({f"v/{n + 1:05d}.jpg": photo(n) for n in range(4)})
    write({"list.txt": "v 1 2 0\nv 3 4 1", "v.npy": npy(A)})
    spans = {"timestamp": [[0, 0.08], [0.08, 0.16]], "caption": ["a", "b"]}
    spans["fields"] = {"camera": {"array": "../v.npy", "per": "frame"}}
    write({"in/a.mp4": None, "in/a.json": json.dumps(spans)})
    for source, fields in ("list.txt", {"camera": ".npy,per=frame"}), ("in", None):
        packed = Pack(source, fields=fields)
        assert packed.frames == [[0, 1], [2, 3]]
        assert [np.asarray(one["camera"]).tolist() for one in packed.each("fields")] == [
            A[:2],
            A[2:],
        ]


def test_an_ending_takes_the_members_of_a_tar():
    members = {"a.mp4": None, "a.depth.mp4": OF_A, "a.npy": npy(B), "b.mp4": None, "b.npy": npy(A)}
    write({"in.tar": tar_of(members)})
    packed = Pack("in.tar", fields={"depth": ".depth.mp4", "camera": ".npy,per=frame"})
    assert packed.field("depth") == {"in.tar/a.mp4": A}
    assert packed.field("camera") == {"in.tar/a.mp4": B}
    assert "b.mp4: field depth: it is missing" in packed.refused[0]


def test_the_tars_of_fields_are_not_called_unused():
    write({"in/a.mp4": None, "in/a.npy": npy(A)})
    for _ in range(2):
        summary = wdsvid.pack("in", "in/shards", fields={"x": ".npy"}, append=True, workers=1)
    packed = Pack("in/shards")
    assert (summary.already_packed, packed.field("x")) == (1, {"a.mp4": A})
    assert "Not used" not in f"{summary} {packed.said}"


def test_a_folder_of_deep_pngs_keeps_every_value():
    depths = np.random.default_rng(0).integers(0, 1 << 16, (4, 9, 15), np.uint16)
    write({"in/a.mp4": None})
    for n, depth in enumerate(depths):
        write({f"d/a/{n:04d}.png": saved(Image.fromarray(depth).save, "PNG")})
    (fields,) = Pack("in", fields={"depth": "d"}).each("fields")
    assert np.array_equal(fields["depth"].frames(), depths[..., None])


def test_array_files_of_other_programs():
    tensors = {"x": torch.tensor(A).bfloat16(), "y": torch.tensor(B)}
    write({"a.mp4": None, "a.safetensors": safetensors.torch.save(tensors)})
    write({"a.npz": saved(np.savez_compressed, only=np.asfortranarray([A, B]).astype(">i2"))})
    fields = {"x": ".safetensors,key=x", "y": ".safetensors,key=y", "z": ".npz"}
    packed = Pack("a.mp4", fields=fields)
    assert [packed.field(name)["a.mp4"] for name in fields] == [A, B, [A, B]]
    assert packed.samples[0]["fields"]["x"].is_bfloat16


class Trap:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_bad_array_files_are_refused_by_name_and_never_unpickled():
    objects = np.array([Trap()], object)
    cases = {
        "0.npy": (npy(objects), "never unpickled"),
        "1.npz": (saved(np.savez, objects), "never unpickled"),
        "2.npy": (pickle.dumps(Trap()), "it is a pickle"),
        "3.pkl": (pickle.dumps(Trap(), 0), "it is a pickle"),
        "4.pt": (saved(lambda file: torch.save(Trap(), file)), "it is a pickle"),
        "5.npy": (npy(A)[:-1], "damaged or cut short"),
        "6.npz": (saved(np.savez, x=A, y=B), "Choose among x, y with the setting `key`"),
        "7.npy": (npy([1j]), "not real numbers"),
        "8.npy": (b"", "not a .npy, .npz or .safetensors file"),
        "9.safetensors": (safetensors.torch.save({"x": torch.ones(9)})[:-1], "9.safetensors"),
    }
    write({f"in/{name[0]}.mp4": None for name in [*cases, "a"]} | {"f/a.npy": npy(A)})
    write({f"f/{name}": content for name, (content, _) in cases.items()})
    packed = Pack("in", fields={"bad": "f"})
    assert packed.field("bad") == {"a.mp4": A}
    for refusal, (name, (_, cause)) in zip(packed.refused, cases.items(), strict=True):
        assert f"field bad: {Path.cwd()}/f/{name}: " in refusal
        assert cause in refusal
    assert not Path("unpickled").exists()


def test_numbers_in_another_kind_of_file_are_told_how_to_be_saved():
    write({"in/a.mp4": None, "in/a.camera.json": json.dumps(A), "in/b.mp4": None})
    write({"in/c.mp4": None, "in/c.h5": b"\x89HDF\r\n"})
    packed = Pack("in", fields={"x": ".camera.json,optional", "y": ".h5,per=frame,optional"})
    assert ["Save the array as one" in one for one in packed.refused] == [True, True]


def test_the_summary_doubts_arrays_that_seem_to_lack_a_setting():
    write({"in/a.mp4": clip(25), "in/a.npy": npy(np.arange(25))})
    for settings, doubt in [
        ("", "The field x has a row for each frame, but no time axis, in 1 video, a.mp4."),
        (",rate=20", "The field x lasts longer than the pictures in 1 video, a.mp4."),
        (",rate=24", None),
        (",per=frame", None),
    ]:
        said = Pack("in", fields={"x": f".npy{settings}"}).said
        assert doubt in said if doubt else "The field" not in said


def test_records_give_arrays_tensors_and_bytes():
    def records(buffer):
        for n in range(2):
            buffer[:] = n  # As a generator may, for speed.
            fields = {"x": {"array": buffer}, "depth": {"video": OF_A}}
            latent = torch.ones(2, requires_grad=True) * n
            yield {"video": clip(), "source": f"{n}", "latent": latent, "fields": fields}

    packed = Pack(records(np.zeros(2)), fields={"z": "latent"})
    assert packed.field("x") == packed.field("z") == {"0": [0, 0], "1": [1, 1]}
    assert packed.field("depth") == {"0": A, "1": A}
    assert packed.each("meta") == [{}, {}]


def test_more_than_a_few_numbers_outside_fields_are_refused():
    values = [np.ones((16, 21, 6), np.float16), {"in": [torch.ones(40)] * 2}, b"x" * 2000]
    values += [np.eye(2, dtype=int)]
    packed = Pack([{"video": clip(), "source": f"{n}", "own": one} for n, one in enumerate(values)])
    assert packed.each("meta") == [{"own": [[1, 0], [0, 1]]}]
    for refusal, size in zip(
        packed.refused, ("2,016 numbers", "80 numbers", "2,000 bytes"), strict=True
    ):
        assert f"own holds {size}" in refusal
        assert '"fields": {"own": ' in refusal
