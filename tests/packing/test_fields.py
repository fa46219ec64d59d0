"""Fields from `pack` to `sample["fields"]`, and through everything that handles a dataset."""

import json
import pickle
import shutil
import tarfile
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
import safetensors.torch
import torch
import webdataset
from PIL import Image

import wdsvid
from tests import scenes
from tests.helpers import invoke, numbers, packed
from tests.packing.with_fields import tree
from wdsvid import stages
from wdsvid.packing import output, shard_work
from wdsvid.shards.dataset import subset_of
from wdsvid.storage.store import Store

FRAMES = 30  # At 25 a second.
FIELDS_TAR = "fields/shard-000000.tar"


def depths(count=FRAMES, first=0):
    """Frame n holds 1000 n + 3 x + 1, in blocks that halving keeps."""
    columns = np.arange(40) // 4 * 3 + 1
    values = 1000 * np.arange(first, first + count)[:, None, None] + np.tile(columns, (24, 1))
    return values.astype(np.uint16)


def write_depth(path, frames):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 10)  # Its own times are not the video's.
        stream.width, stream.height, stream.pix_fmt = 40, 24, "gray16le"
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray16le")))
        container.mux(stream.encode(None))
    return path


CAMERA = np.arange(FRAMES * 12, dtype=np.float32).reshape(FRAMES, 3, 4)
WHISPER = np.repeat(np.arange(75, dtype=np.float16)[:, None], 3000, 1)  # 50 rows a second.
TEXT = torch.linspace(-3, 3, 35).reshape(5, 7).bfloat16()
PHOTO = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    scenes.write_numbered(folder / "a.mp4", FRAMES)
    scenes.write_numbered(folder / "plain.mp4", 5)
    scenes.write_numbered(folder / "control.mp4", FRAMES, (160, 96))
    write_depth(folder / "depth.mkv", depths())
    Image.fromarray(PHOTO).save(folder / "photo.png")
    return folder


def record(inputs, changed=None, **more):
    fields = {
        "depth": {"video": inputs / "depth.mkv", "interpolation": "nearest"},
        "control": {"video": inputs / "control.mp4"},
        "reference": {"image": inputs / "photo.png"},
        "camera": {"array": CAMERA, "per": "frame"},
        "whisper": {"array": WHISPER, "rate": 50},
        "text": {"array": TEXT},
    }
    return {"video": inputs / "a.mp4", "fields": fields | (changed or {}), **more}


def both(inputs):
    return [record(inputs), {"video": inputs / "plain.mp4"}]


@pytest.fixture(scope="module")
def shards(inputs, tmp_path_factory):
    out = tmp_path_factory.mktemp("fields") / "shards"
    packed(both(inputs), out, workers=1)
    return out


@pytest.fixture
def copy(shards, tmp_path):
    return shutil.copytree(shards, tmp_path / "copy")


def assert_aligned(sample, shown=None, depth_step=1):
    """Every field has what belongs to the number that is painted on the video's frame."""
    fields, painted = sample["fields"], numbers(sample["video"].frames())
    assert shown is None or painted == list(shown)
    assert numbers(fields["control"].frames()) == painted
    expected = depths()[painted, ::depth_step, ::depth_step, None]
    assert fields["depth"].dtype == np.uint16
    assert np.array_equal(fields["depth"].frames(), expected)
    assert np.array_equal(fields["camera"], CAMERA[painted])
    rows = fields["whisper"].rows_of(np.arange(len(painted)))
    assert np.array_equal(fields["whisper"].read(rows), WHISPER[2 * np.array(painted)])
    assert np.array_equal(fields["text"], TEXT.float().numpy())


def test_every_kind_comes_back(shards):
    sample, plain = wdsvid.Dataset(shards)
    assert_aligned(sample, range(FRAMES))
    assert_aligned(pickle.loads(pickle.dumps(sample)))
    fields = sample["fields"]
    assert np.array_equal(fields["reference"].frames(), PHOTO[None])
    assert (fields["reference"].is_image, fields["reference"].aligned) == (True, False)
    assert np.array_equal(fields["depth"].frames([7, -1, 7])[..., 0], depths()[[7, -1, 7]])
    assert np.array_equal(fields["whisper"], WHISPER)  # Its padding too.
    rows = np.array([[70, 0], [70, 31]])
    assert np.array_equal(fields["whisper"].read(rows), WHISPER[rows])
    assert fields["text"].is_bfloat16
    assert fields["text"].read().flags.writeable
    with pytest.raises(IndexError):
        fields["camera"].read(np.array([FRAMES]))
    assert dict(plain["fields"]) == {}
    with pytest.raises(KeyError, match="no field 'depth'"):
        plain["fields"]["depth"]


def test_arrays_keep_their_bits_and_are_safetensors(inputs, tmp_path):
    random = np.random.default_rng(1)
    kinds = ("?", "u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", ">f8")
    arrays = {f"a{n}": (random.random((3, 5)) * 99).astype(one) for n, one in enumerate(kinds)}
    arrays |= {"one": np.float32(2.5), "none": np.zeros((0, 4)), "turned": CAMERA.T, "text": TEXT}
    fields = {name: {"array": one} for name, one in arrays.items()}
    (sample,) = packed([{"video": inputs / "plain.mp4", "fields": fields}], tmp_path / "out")
    with tarfile.open(tmp_path / "out" / FIELDS_TAR) as tar:
        for name, array in arrays.items():
            member = tar.extractfile(f"{sample['__key__']}.{name}.safetensors").read()
            tensor, ours = safetensors.torch.load(member)[name], np.asarray(sample["fields"][name])
            assert tensor.shape == ours.shape == array.shape
            assert tensor.tolist() == ours.tolist() == array.tolist()
            if name == "text":
                assert tensor.dtype == torch.bfloat16
            else:
                assert tensor.numpy().dtype == ours.dtype == array.dtype.newbyteorder("=")


def test_only_what_is_asked_for_is_read_and_it_counts_as_the_samples(shards, monkeypatch):
    locations, read = [], Store.read
    monkeypatch.setattr(Store, "read", lambda *a, **k: locations.append(a[1]) or read(*a, **k))
    catalog = subset_of(wdsvid.Dataset(shards, where='has("depth")')).catalog
    fields = catalog.read(0, 0, file := catalog.open(0))["fields"]
    assert ("depth" in fields, "other" in fields, len([*fields])) == (True, False, 6)
    assert not [one for one in locations if "/shards/fields/" in one]
    before, rows = file.bytes_read, np.array([40, 41])
    fields["whisper"].prefetch(rows)
    assert WHISPER[rows].nbytes <= file.bytes_read - before < WHISPER.nbytes / 8
    locations.clear()
    assert np.array_equal(fields["whisper"].read(rows), WHISPER[rows])
    assert locations == []


def test_stock_webdataset_finds_the_fields(shards):
    urls = str(shards / "shard-000000.tar")
    raw = next(iter(webdataset.WebDataset(urls, shardshuffle=False)))
    assert_aligned(stages.Parse()(raw))
    with pytest.raises(wdsvid.UsageError, match="plain paths"):
        stages.Parse()(raw | {"__url__": f"pipe:cat {urls}"})["fields"]["depth"]
    assert_aligned(wdsvid.Dataset(urls)[0])


def test_many_samples_are_each_found(inputs, tmp_path, monkeypatch):
    monkeypatch.setattr("wdsvid.shards.format.fields_tar._KEYS_IN_BLOCK", 3)
    camera = {"camera": {"array": CAMERA, "per": "frame"}}
    spans = [{"start_frame": n, "end_frame": n + 2} for n in range(20)]
    records = [{"video": inputs / "a.mp4", "fields": camera, **span} for span in spans]
    for n, sample in enumerate(packed(records, tmp_path / "out", workers=1)):
        assert np.array_equal(sample["fields"]["camera"], CAMERA[n : n + 2])
    assert n == 19


def test_a_span_cuts_every_field(inputs, tmp_path):
    odd = {"odd": {"array": np.arange(9), "rate": 7}}
    (sample,) = packed([record(inputs, odd, start_frame=14, end_frame=25)], tmp_path / "out")
    assert_aligned(sample, range(14, 25))
    assert np.array_equal(sample["fields"]["whisper"], WHISPER[28:50])
    odd = sample["fields"]["odd"]
    assert odd.start == Fraction(3, 7) - Fraction(14, 25)
    assert odd.read(odd.rows_of(np.arange(11))).tolist() == [n * 7 // 25 for n in range(14, 25)]


@pytest.mark.parametrize("fps", [None, 11, 40])
def test_transcoding_carries_over(inputs, tmp_path, fps):
    given = record(inputs, start_frame=3, end_frame=28)
    (sample,) = packed([given], tmp_path / "out", transcode=True, fps=fps)
    assert len(sample["video"]) == (fps or 25)
    assert_aligned(sample)
    assert sample["fields"]["control"].media.video.codec.name == "h264"
    (again,) = packed(tmp_path / "out", tmp_path / "again", transcode=True, fps=7)
    assert_aligned(again)


def test_short_side_scales_fields_and_keeps_exact_values(inputs, tmp_path):
    (sample,) = packed([record(inputs)], tmp_path / "out", transcode=True, short_side=12)
    fields = sample["fields"]
    assert np.array_equal(fields["depth"], depths()[:, ::2, ::2, None])
    assert fields["control"].frames().shape == (FRAMES, 12, 20, 3)
    assert fields["reference"].frames().shape == (1, 12, 20, 3)


def test_a_field_of_the_videos_size_stays_so(tmp_path):
    video = scenes.write_numbered(tmp_path / "a.mp4", 3)
    fields = {"labels": {"video": video, "interpolation": "nearest"}}
    (sample,) = packed(
        [{"video": video, "fields": fields}], tmp_path / "out", transcode=True, short_side=32
    )
    assert sample["fields"]["labels"].frames().shape == (3, 32, 54, 3)  # 53.3, made even.
    assert sample["video"].frames().shape == (3, 32, 54, 3)


@pytest.mark.parametrize("fps", [1, 11])
def test_rows_stay_with_their_frames_through_fps_and_extract(inputs, tmp_path, fps):
    packed([record(inputs, start_frame=3, end_frame=20)], tmp_path / "out", transcode=True, fps=fps)
    assert invoke("extract", tmp_path / "out", "-o", tmp_path / "files").exit_code == 0
    for source in "files", "out":
        (sample,) = packed(tmp_path / source, tmp_path / f"from {source}")
        assert_aligned(sample)


def test_a_packed_span_takes_no_field_that_is_timed_by_the_whole_video(inputs, tmp_path):
    given = {"video": inputs / "a.mp4", "source": "a.mp4"}
    packed([given, given | {"start_frame": 10, "end_frame": 20}], tmp_path / "out")
    (tmp_path / "features").mkdir()
    np.save(tmp_path / "features/a.npy", np.arange(60))
    for settings, frames in ("", [FRAMES, 10]), (",rate=50", [FRAMES]):
        fields = {"heard": f"{tmp_path}/features{settings}"}
        summary = wdsvid.pack(tmp_path / "out", tmp_path / "new", fields=fields, overwrite=True)
        dataset = wdsvid.Dataset(tmp_path / "new", "has('heard')")
        assert [len(one["video"]) for one in dataset] == frames
    assert "field heard: the sample was cut from a longer video" in summary.refused[0].cause


def test_records_with_arrays_do_not_pile_up_in_memory(inputs, tmp_path):
    def records():
        for n in range(40):
            fields = {"latent": {"array": np.full(1 << 20, n, np.uint8)}}
            yield {"video": inputs / "plain.mp4", "source": f"{n}.mp4", "fields": fields}
        peaks.append(tracemalloc.get_traced_memory()[1])
        raise KeyboardInterrupt  # Planning is what is measured.

    peaks, pack = [], wdsvid.pack  # It is imported here, before memory is traced.
    tracemalloc.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            pack(records(), tmp_path)
    finally:
        tracemalloc.stop()
    assert peaks[0] < 15 << 20


def test_frame_folders_have_fields_and_can_be_one(inputs, tmp_path):
    for name in ("frames", "control"):
        scenes.write_images(tmp_path / name, scenes.numbered_jpegs(FRAMES))
    given = record(inputs, {"control": {"video": tmp_path / "control"}}, start_frame=4, end_frame=9)
    (sample,) = packed([given | {"video": tmp_path / "frames"}], tmp_path / "out", source_fps=25)
    assert_aligned(sample, range(4, 9))


def test_a_bad_field_refuses_its_sample_by_name(inputs, tmp_path):
    (tmp_path / "junk.mkv").write_bytes(b"junk" * 99)
    cases = [
        ({"video": write_depth(tmp_path / "short.mkv", depths(29))}, "29 frames, but the video"),
        ({"video": tmp_path / "missing.mkv"}, "missing.mkv"),
        ({"video": tmp_path / "junk.mkv"}, "junk.mkv"),
        ({"image": inputs / "control.mp4"}, "30 frames. Give it as a video"),
        ({"array": tmp_path / "missing.npy"}, "missing.npy"),
        ({"array": np.zeros(31), "per": "frame"}, "31 rows, but the video has 30"),
        ({"array": np.zeros(50), "rate": 50}, "cover 0.000 to 1.000 seconds"),
        ({"array": np.zeros(99), "rate": 50, "start": 0.5}, "cover 0.500"),
        ({"array": np.zeros(9), "rate": 7, "rows": [0]}, "1 item, but the video has 30"),
        ({"array": np.zeros(9), "rate": 7, "rows": [9] * FRAMES}, "no row 9"),
        ({"array": 1.5, "rate": 50}, "single number"),
    ]
    records = [
        {"video": inputs / "a.mp4", "start_frame": 0, "end_frame": 5 + n, "fields": {"bad": field}}
        for n, (field, _) in enumerate(cases)
    ]
    nearly = {"video": inputs / "a.mp4", "fields": {"near": {"array": np.arange(57), "rate": 50}}}
    summary = wdsvid.pack([*records, nearly], tmp_path / "out", quiet=True)
    for refusal, (_, cause) in zip(summary.refused, cases, strict=True):
        assert "field bad: " in refusal.cause
        assert cause in refusal.cause
    near = wdsvid.Dataset(tmp_path / "out")[0]["fields"]["near"]
    assert near.rows_of(np.array([29, 1])).tolist() == [56, 2]


def test_packing_again_gives_the_same_dataset(inputs, shards, tmp_path):
    packed(both(inputs), tmp_path / "twice", workers=2)
    packed(shards, tmp_path / "repacked")
    assert tree(tmp_path / "twice") == tree(shards)
    assert_aligned(wdsvid.Dataset(tmp_path / "repacked")[0], range(FRAMES))


def test_appending_notices_a_changed_field(inputs, copy, tmp_path):
    assert wdsvid.pack(both(inputs), copy, append=True, quiet=True).already_packed == 2
    other = write_depth(tmp_path / "other.mkv", depths(first=1))
    changes = {
        "camera": {"array": CAMERA + 1, "per": "frame"},
        "whisper": {"array": WHISPER, "rate": 49},
        "depth": {"video": other, "interpolation": "nearest"},
        "text": None,
        "new": {"array": [1]},
    }
    for name, field in changes.items():
        records = [record(inputs, {name: field}), both(inputs)[1]]
        (refusal,) = wdsvid.pack(records, copy, append=True, quiet=True).refused
        assert f"with another field {name}," in refusal.cause
    dataset = packed([record(inputs, start_frame=2, end_frame=6)], copy, append=True)
    assert_aligned(dataset[0], range(FRAMES))
    assert_aligned(dataset[2], range(2, 6))
    assert invoke("verify", copy).exit_code == 0


def small(inputs, offset=0):
    """Two shards, if they are tiny."""
    return [
        {"video": inputs / name, "fields": {"number": {"array": [n + offset]}}}
        for n, name in enumerate(("plain.mp4", "a.mp4"))
    ]


def test_resuming_notices_a_changed_field(inputs, tmp_path, monkeypatch):
    def interrupted(name, file, entries, foreign, write=shard_work.write_shard):
        if name == "shard-000001.tar":
            raise KeyboardInterrupt
        return write(name, file, entries, foreign)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shard_work, "write_shard", interrupted)
        packed(small(inputs), tmp_path, shard_size=1)
    with pytest.raises(wdsvid.Error, match="has changed since"):
        packed(small(inputs, 5), tmp_path, shard_size=1)
    dataset = packed(small(inputs, 5), tmp_path, shard_size=1, overwrite=True)
    assert [one["fields"]["number"].read().item() for one in dataset] == [5, 6]


@pytest.mark.slow
@pytest.mark.parametrize("before", ["nothing", "fields", "none after"])
def test_a_pack_can_be_stopped_at_any_change_of_its_folder(inputs, tmp_path, monkeypatch, before):
    records = small(inputs)
    if before == "none after":
        del records[0]["fields"]
    options = {"shard_size": 1, "workers": 1, "overwrite": before != "nothing"}
    packed(records, tmp_path / "whole", **options)
    packed(small(inputs, 5), tmp_path / "old", **options)
    sync, stop = output._sync_folder, 0
    while True:
        out, left, stop = tmp_path / str(stop), iter(range(stop)), stop + 1
        if before != "nothing":
            shutil.copytree(tmp_path / "old", out)

        def stopping(folder, left=left):
            if next(left, None) is None:
                raise KeyboardInterrupt
            sync(folder)

        with monkeypatch.context() as patch:
            patch.setattr(output, "_sync_folder", stopping)
            try:
                packed(records, out, **options)
                break
            except KeyboardInterrupt:
                pass
        if (out / "wdsvid.json").exists():
            assert invoke("verify", out, "--workers", 1).exit_code == 0
        else:
            if before == "nothing":
                assert all((out / "fields" / one.name).exists() for one in out.glob("*.tar"))
            packed(records, out, **options)
            assert tree(out) == tree(tmp_path / "whole")
    assert stop > 12


def test_overwriting_removes_only_its_own_fields(inputs, copy, tmp_path):
    assert_aligned(wdsvid.Dataset(copy)[0])
    (copy / "fields/shard-000007.tar").write_text("mine")
    (sample,) = packed(small(inputs)[:1], copy, overwrite=True)
    assert sample["fields"]["number"].read().tolist() == [0]
    packed(both(inputs)[1:], copy, overwrite=True)
    assert tree(copy / "fields") == {"shard-000007.tar": b"mine"}
    (copy / FIELDS_TAR).write_text("mine too")
    with pytest.raises(wdsvid.Error, match="no record of writing it"):
        packed(small(inputs), copy, overwrite=True)
    assert (copy / FIELDS_TAR).read_text() == "mine too"


def problems(folder, *flags):
    result = invoke("verify", folder, "--json", "--workers", 1, *flags)
    found = json.loads(result.stdout)["problems"]
    assert result.exit_code == bool(found)
    return " ".join(one["cause"] for one in found)


@pytest.mark.parametrize("suffix", ["fields.mp", "depth.mp4", "whisper.safetensors"])
def test_damage_is_found_by_verify_and_by_reading(copy, suffix):
    key = wdsvid.Dataset(copy).keys()[0]
    with tarfile.open(copy / FIELDS_TAR) as tar:
        member = tar.getmember(f"{key}.{suffix}")
    data = bytearray((copy / FIELDS_TAR).read_bytes())
    data[member.offset_data + member.size // 3] ^= 1
    (copy / FIELDS_TAR).write_bytes(data)
    assert f"{FIELDS_TAR}, sample {key}: " in problems(copy)
    with pytest.raises(wdsvid.Error, match=f"{FIELDS_TAR}, sample {key}.* checksum"):
        assert_aligned(wdsvid.Dataset(copy)[0])
    (refusal,) = wdsvid.pack(copy, copy.parent / "again", quiet=True).refused
    assert "checksum" in refusal.cause


def test_missing_and_swapped_fields_are_noticed(inputs, shards, copy, tmp_path):
    assert problems(shards, "--deep") == ""
    shutil.rmtree(copy / "fields")
    assert f"{FIELDS_TAR}: the file is missing" in problems(copy)
    sample = wdsvid.Dataset(copy)[0]
    assert numbers(sample["video"].frames([3])) == [3]
    with pytest.raises(wdsvid.Error, match="Copy the dataset's `fields` folder"):
        sample["fields"]["camera"]
    packed([record(inputs, {"camera": {"array": CAMERA + 1, "per": "frame"}})], tmp_path / "other")
    shutil.copytree(tmp_path / "other/fields", copy / "fields")
    assert "not written with the shard" in problems(copy)
    raw = next(iter(webdataset.WebDataset(str(copy / "shard-000000.tar"), shardshuffle=False)))
    for sample in wdsvid.Dataset(copy)[0], stages.Parse()(raw):
        with pytest.raises(wdsvid.Error, match="not written with the shard"):
            sample["fields"]["camera"]
    (copy / "wdsvid.json").unlink()
    result = invoke("index", copy)
    assert (result.exit_code, "not written with the shard" in result.output) == (1, True)


def test_index_makes_the_same_files_again(shards, copy):
    (copy / "fields/shard-000000.wdsidx").unlink()
    assert "wdsvid index" in problems(copy)
    for name in ("wdsvid.json", "shard-000000.wdsidx"):
        (copy / name).unlink()
    assert invoke("index", copy, "--workers", 1).exit_code == 0
    assert tree(copy) == tree(shards)


def test_conditions_and_info_need_only_the_base_index(copy):
    shutil.rmtree(copy / "fields")
    assert [len(one["video"]) for one in wdsvid.Dataset(copy, 'has("depth")')] == [FRAMES]
    assert [len(one["video"]) for one in wdsvid.Dataset(copy, "not has('depth')")] == [5]
    assert not wdsvid.Dataset(copy, "has('rgb') or has('dept') or is_image")
    fields = json.loads(invoke("info", copy, "--json").stdout)["fields"]
    assert [fields[one] for one in ("depth", "reference", "text")] == [
        {kind: 1} for kind in ("video", "image", "array")
    ]
    assert "depth video in 1 sample" in invoke("info", copy).stdout


def test_released_indexes_have_no_fields_and_no_stills():
    released = scenes.__file__.replace("scenes.py", "data/release_1")
    everything = wdsvid.Dataset(released, "not has('depth') and not is_image")
    assert len(everything) == len(wdsvid.Dataset(released)) > 0
    assert len(everything[0]["fields"]) == 0


def test_extracted_fields_pack_again(inputs, tmp_path):
    Image.fromarray(depths()[9]).save(tmp_path / "deep.png")
    deep = {"image": tmp_path / "deep.png", "aligned": True, "interpolation": "nearest"}
    odd = {"array": np.arange(9), "rate": 7}
    given = record(inputs, {"deep": deep, "odd": odd}, start_frame=14, end_frame=25)
    (old,) = packed([given], tmp_path / "out")
    assert invoke("extract", tmp_path / "out", "-o", tmp_path / "files").exit_code == 0
    (new,) = packed(tmp_path / "files", tmp_path / "again")
    assert_aligned(new, range(14, 25))
    assert new["fields"].kinds == old["fields"].kinds
    for name, field in old["fields"].items():
        assert np.array_equal(new["fields"][name], field)
        for setting in ("dtype", "interpolation", "aligned", "per_frame", "rate", "start"):
            assert getattr(new["fields"][name], setting, 0) == getattr(field, setting, 0)


def test_a_still_stays_one(inputs, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PHOTO).save(tmp_path / "turned.webp", lossless=True, exif=exif)
    fields = {"camera": {"array": CAMERA[:1], "per": "frame"}}
    records = [
        {"video": inputs / "photo.png", "caption": "a", "fields": fields, "start": 2, "end": 3},
        {"video": tmp_path / "turned.webp", "caption": "b"},
        {"video": inputs / "plain.mp4", "start_frame": 0, "end_frame": 1},
    ]
    summary = wdsvid.pack(records, tmp_path / "out", strict=True, quiet=True)
    assert "does not apply to a still" in str(summary)
    assert "2 still images" in invoke("info", tmp_path / "out").stdout
    packed(tmp_path / "out", tmp_path / "small", transcode=True, fps=60)
    invoke("extract", tmp_path / "out", "-o", tmp_path / "files")
    packed(tmp_path / "files", tmp_path / "again")
    for name in ("out", "small", "again"):
        stills = {one["caption"]: one for one in wdsvid.Dataset(tmp_path / name, "is_image")}
        assert [len(stills[one]["video"]) for one in sorted(stills)] == [1, 1]
        assert stills["a"]["span"] is None
        assert np.array_equal(stills["a"]["fields"]["camera"], CAMERA[:1])
        if name != "small":
            assert np.array_equal(stills["a"]["video"][0], PHOTO)
            assert np.array_equal(stills["b"]["video"][0], np.rot90(PHOTO, -1))


def test_a_deep_main_video_is_kept_and_the_summary_says_what_reading_gives(inputs, tmp_path):
    summary = wdsvid.pack(inputs / "depth.mkv", tmp_path, quiet=True)
    assert "reading gives 8" in str(summary)
    with tarfile.open(tmp_path / "shard-000000.tar") as tar:
        text, *_, mp4 = map(tar.extractfile, tar.getmembers())
        assert "ffv1" in json.load(text)["requires"]
        with av.open(mp4) as container:
            frames = [one.to_ndarray() for one in container.decode(video=0)]
    assert np.array_equal(frames, depths())
