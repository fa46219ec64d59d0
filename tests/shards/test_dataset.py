import json
import pickle
import shutil
import tarfile

import numpy as np
import pytest

import wdsvid
from tests.helpers import run
from tests.make_hard_videos import read_number
from tests.scenes import write_numbered
from wdsvid import stages


def labels(dataset):
    return [sample["label"] for sample in dataset]


def test_access_by_position_key_and_source(numbered):
    dataset = pickle.loads(pickle.dumps(wdsvid.Dataset(numbered, where="frames % 2 == 0")))
    assert labels(dataset) == list(range(0, 23, 2))
    assert (
        dataset[3]["label"]
        == dataset[dataset.keys()[3]]["label"]
        == dataset["06.mp4"]["label"]
        == 6
    )
    assert read_number(dataset[-1]["video"][31]) == 31
    with pytest.raises(IndexError, match="among 12"):
        dataset[12]
    with pytest.raises(KeyError, match=r"07\.mp4"):
        dataset["07.mp4"]


def test_folders_urls_patterns_and_lists(numbered, people, monkeypatch):
    first, second = (labels(wdsvid.Dataset(numbered / f"shard-00000{n}.tar")) for n in (0, 1))
    assert first + second == list(range(len(first + second)))
    assert labels(wdsvid.Dataset(f"{numbered}/shard-{{000000..000001}}.tar")) == first + second
    assert read_number(wdsvid.Dataset(f"file://{numbered}/")[5]["video"][9]) == 9
    assert len(wdsvid.Dataset([numbered / "wdsvid.json", people / "shards"])) == 27
    with pytest.raises(wdsvid.Error, match=r"positions \[1, 24\]"):
        wdsvid.Dataset([numbered, numbered])["01.mp4"]
    monkeypatch.chdir(numbered)
    relative = wdsvid.Dataset(".")
    monkeypatch.chdir(people)
    assert relative[2]["label"] == 2


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("frames >= 30", [20, 21, 22]),
        ("11 < frames <= 13 or label == 22", [2, 3, 22]),
        ("frames - 12 < 0 and not has_audio", [0, 1]),
        ("duration > 1.2 and fps == 25 and width / height > 1.6", [21, 22]),
        ("label in (3, 5, -1)", [3, 5]),
        ("label not in [0] and label < 2", [1]),
        ("source == '04.mp4' or '9.' in source", [4, 9, 19]),
        ("label == 'cat' or people > 0", []),
    ],
)
def test_where(numbered, where, expected):
    assert labels(wdsvid.Dataset(numbered, where=where)) == expected


def test_where_on_people_sound_and_every_kind_of_label(people, hard, hard_shards, tmp_path):
    def sources(folder, where):
        return [sample["source"].split("/")[-1] for sample in wdsvid.Dataset(folder, where)]

    assert sources(people / "shards", "people_with('face', 'head') == 2") == ["two.mp4"]
    assert sources(people / "shards", "people == 0 or people_with('hand')") == ["nobody.mp4"]
    assert sources(hard_shards, "has_audio") == sorted(
        n for n, t in hard[1].items() if t.get("audio")
    )
    for name, label in {"a": 3, "b": [1, 3], "c": "cat", "d": None}.items():
        write_numbered(tmp_path / f"{name}.mp4", 1)
        (tmp_path / f"{name}.json").write_text(json.dumps({"label": label}))
    wdsvid.pack(tmp_path, tmp_path / "out", quiet=True)
    assert sources(tmp_path / "out", "3 in label") == ["a.mp4", "b.mp4"]
    assert sources(tmp_path / "out", "label in ('cat', 1)") == ["b.mp4", "c.mp4"]
    assert sources(tmp_path / "out", "label >= 0") == ["a.mp4"]


@pytest.mark.parametrize(
    "where",
    [
        "",
        "frames >=",
        "length > 3",
        "frames == '49'",
        "source",
        "frames ** 2",
        "key.upper()",
        "print(1)",
    ],
)
def test_bad_conditions_list_the_facts(numbered, where):
    with pytest.raises(wdsvid.UsageError, match="from these facts: frames"):
        wdsvid.Dataset(numbered, where=where)


@pytest.fixture
def copy(people, tmp_path):
    return shutil.copytree(people / "shards", tmp_path / "copy")


def read_everything(folder):
    sample = wdsvid.Dataset(folder)[0]
    for track in sample["tracks"].values():
        for part in track.values():
            part.boxes(), part.masks()
    run(sample, [stages.Decode()])


@pytest.mark.parametrize("member", range(5))
def test_a_flipped_bit_in_any_member_names_shard_and_key(copy, member):
    path = copy / "shard-000000.tar"
    with tarfile.open(path) as tar:
        info = tar.getmembers()[member]
    data = bytearray(path.read_bytes())
    data[info.offset_data + info.size * 3 // 4] ^= 1
    path.write_bytes(data)
    with pytest.raises(
        wdsvid.Error, match=r"shard-000000\.tar, sample two-\w+: .*(checksum|malformed)"
    ):
        read_everything(copy)


def replace(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "wdsvid.json").unlink(), "not a finished dataset"),
        (lambda f: (f / "wdsvid.json").write_text("{"), "malformed"),
        (lambda f: (f / "shard-000000.wdsidx").unlink(), "its index"),
        (lambda f: (f / "shard-000000.wdsidx").write_bytes(b""), "index is damaged"),
        (lambda f: (f / "shard-000000.tar").unlink(), "does not exist"),
        (lambda f: (f / "shard-000000.tar").write_bytes(bytes(600)), "cut short"),
        (lambda f: replace(f / "wdsvid.json", b'"sha256": "', b'"sha256": "0'), "different runs"),
        (lambda f: replace(f / "wdsvid.json", b'"shard-', b'"../shard-'), "outside the dataset"),
        (lambda f: replace(f / "wdsvid.json", b'vid_version": 1', b'vid_version": 99'), "Upgrade"),
        (lambda f: replace(f / "shard-000000.tar", b'["v1"]', b'["v9"]'), "requires 'v9'"),
    ],
)
def test_damaged_or_newer_datasets_are_refused(copy, damage, message):
    damage(copy)
    with pytest.raises(wdsvid.Error, match=message):
        read_everything(copy)


@pytest.mark.parametrize("read", ["boxes", "confidences", "masks"])
def test_annotations_are_chosen_only_by_the_numbers_of_frames_that_exist(people_dataset, read):
    track = next(iter(people_dataset[0]["tracks"].values()))
    reader = getattr(track["face"], read)
    assert len(reader([])) == 0
    for not_numbers in ([False, True, True], [0.4, 1.7]):
        with pytest.raises(TypeError, match="whole numbers"):
            reader(not_numbers)
    for absent in (-1, 10**6):
        with pytest.raises(IndexError, match=f"no frame {absent} among"):
            reader([0, absent])


def test_a_wildcard_is_explained(numbered):
    with pytest.raises(wdsvid.Error, match="Wildcards are not expanded"):
        wdsvid.Dataset(f"{numbered}/*.tar")


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("meta.id == 1234567890123456789", "ab"),
        ("meta.id in [1234567890123456790]", "c"),
        ("meta.id != 1234567890123456789", "cd"),
        ("meta.id == meta.other", "a"),
    ],
)
def test_long_identifiers_and_missing_values(tmp_path, where, expected):
    write_numbered(video := tmp_path / "v.mp4", 2)
    number = 1234567890123456789
    metas = [{"id": number, "other": number}, {"id": str(number)}, {"id": number + 1}, {}]
    records = [
        {"video": video, "source": name, **meta} for name, meta in zip("abcd", metas, strict=True)
    ]
    wdsvid.pack(records, tmp_path / "out", workers=1)
    assert "".join(one["source"] for one in wdsvid.Dataset(tmp_path / "out", where)) == expected


def test_masks_and_slices(tmp_path):
    write_numbered(video := tmp_path / "v.mp4", 2)
    wdsvid.pack([{"video": video, "source": name} for name in "abcd"], tmp_path / "out", workers=1)
    dataset, mask = wdsvid.Dataset(tmp_path / "out"), [True, False, True, True]
    parts = dataset.without(mask), dataset.without(np.array(mask)), dataset[:2], dataset[1::2][1:]
    assert ["".join(one["source"] for one in part) for part in parts] == ["b", "b", "ab", "d"]
    with pytest.raises(wdsvid.UsageError, match="each of the 4 samples"):
        dataset.without([True])
    with pytest.raises(wdsvid.UsageError, match="backwards"):
        dataset[::-1]
