"""What holds for stages in general: order, randomness, pickling and stock webdataset."""

import pickle

import pytest
import torch
import webdataset

import wdsvid
from tests.helpers import run
from wdsvid.stages import (
    CenterCrop,
    CropFaces,
    Decode,
    DropCaption,
    Normalize,
    Parse,
    PickReferences,
    PickTrack,
    PrefixCaption,
    RandomCrop,
    RandomFlip,
    Resize,
    SampleClip,
    SampleGroups,
    SampleWindow,
    Select,
    SubjectCrop,
    ToDevice,
)

EVERY_STAGE = [
    Parse(seed=3),
    PickTrack(),
    SampleClip(6, stride=3),
    PickReferences(count=(1, 5)),
    CropFaces(32),
    SubjectCrop(120, 120),
    Resize(height=64, width=72),
    RandomCrop(60, 70),
    CenterCrop(58, 68),
    RandomFlip(),
    DropCaption(0.5),
    PrefixCaption("<id>"),
    Decode(),
    ToDevice("cpu"),
    Normalize(mean=0.5, std=0.5),
    Select("video", "masks", "boxes", "faces", "frame_indices", text="caption"),
]


def stock(shards):
    return webdataset.WebDataset([str(path) for path in shards.glob("*.tar")], shardshuffle=False)


def test_every_stage_is_above_or_in_a_preset_and_pickles():
    presets = wdsvid.presets
    others = [
        *presets.recognition(modality=["rgbdiff", "flow", "sound"], version="v1"),
        *presets.frame_pairs(),
        *presets.audio_visual(sample_rate=16000, mel=True, face_size=8, reference=True),
        *presets.segmentation(),
        wdsvid.stages.Apply(torch.neg),
        wdsvid.stages.Compose([Decode()]),
        wdsvid.stages.Load("depth"),
        wdsvid.stages.PickCaption("captions", [1, 2]),
        wdsvid.stages.RandomResizedCrop(8),
        wdsvid.stages.SampleFrames(2),
    ]
    names = {type(stage).__name__ for stage in pickle.loads(pickle.dumps(EVERY_STAGE + others))}
    assert names == set(wdsvid.stages.__all__) - {"Stage", "functional"}


def test_stock_webdataset_gives_the_same_samples_as_the_loader(people):
    pipeline, skipped = stock(people / "shards"), []
    for stage in pickle.loads(pickle.dumps(EVERY_STAGE)):
        pipeline = pipeline.map(stage, handler=lambda error: skipped.append(str(error)) or True)
    samples = list(pipeline)
    batches = list(wdsvid.Loader(people / "shards", EVERY_STAGE, shuffle=False, drop_last=True))
    assert len(samples) == len(batches) == 3
    assert len(skipped) == 1
    assert "shard-000000.tar, sample nobody-" in skipped[0]
    for sample, batch in zip(samples, batches, strict=True):
        assert [[sample["__key__"]], [sample["text"]]] == [batch["__key__"], batch["text"]]
        for key in ("video", "masks", "boxes", "faces", "frame_indices"):
            assert sample[key].equal(batch[key][0])


def test_parse_draws_fresh_seeds_unless_given_one(numbered):
    def seeds(parse):
        return [sample["__seed__"] for sample in stock(numbered).map(parse)]

    assert len({*seeds(Parse()), *seeds(Parse())}) == 46
    assert seeds(Parse(seed=1)) == seeds(Parse(seed=1))
    assert len({*seeds(Parse(seed=1)), *seeds(Parse(seed=2))}) == 46


def test_raw_members_need_parse_first(numbered):
    with pytest.raises(wdsvid.UsageError, match="Parse must come before SampleClip"):
        next(iter(stock(numbered).map(SampleClip(2))))
    with pytest.raises(wdsvid.UsageError, match=r"Remove `\.decode"):
        next(iter(stock(numbered).decode().map(Parse())))


def test_to_device_in_a_worker_says_what_to_do(numbered, capfd):
    pipeline = stock(numbered).map(Parse()).map(Decode())
    pipeline = pipeline.map(ToDevice("cpu"), handler=lambda error: print(error, flush=True))
    assert (
        list(
            torch.utils.data.DataLoader(
                pipeline, batch_size=None, num_workers=1, multiprocessing_context="fork"
            )
        )
        == []
    )
    assert "Use wdsvid.Loader" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ([Decode(), SampleClip(2)], "SampleClip must come before Decode"),
        ([Decode(), PickTrack()], "PickTrack must come before Decode"),
        ([Decode(), Decode()], "only once"),
        ([PickReferences()], "PickTrack must come before PickReferences"),
        ([PickTrack(), CropFaces()], "PickReferences must come before CropFaces"),
        (
            [PickTrack(), PickReferences(), SampleClip(2)],
            "SampleClip must come before PickReferences",
        ),
        (
            [PickTrack(), PickReferences(), Decode(), CropFaces()],
            "CropFaces must come before Decode",
        ),
        ([SampleClip(4, clips=2), SampleClip(6)], r"must come before .* SampleClip\(clips"),
        ([SampleGroups(4, clips=2), SampleClip(6)], "SampleClip must come before SampleGroups"),
        ([SampleGroups(4), SampleWindow(2)], "SampleWindow must come before SampleGroups"),
        ([SampleClip(2, within="valid")], "PickTrack must come before SampleClip"),
        ([SubjectCrop(8, 8)], "PickTrack must come before SubjectCrop"),
        ([Decode(), Resize(8, 8, crop="subject")], "PickTrack must come before Resize"),
        ([Normalize(), Decode()], "Decode must come before Normalize"),
        ([ToDevice("cpu"), Decode()], "Decode must come before ToDevice"),
        ([Decode(), Select("caption"), RandomFlip()], "RandomFlip needs 'video'"),
    ],
)
def test_a_misplaced_stage_says_which_must_come_first(people_dataset, pipeline, message):
    with pytest.raises(wdsvid.UsageError, match=message):
        wdsvid.Loader(people_dataset, pipeline)
    with pytest.raises(wdsvid.UsageError, match=message):
        run(people_dataset[0], pipeline)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SampleClip(0),
        lambda: SampleClip(8, stride=2, fps=8),
        lambda: SampleClip(8, short="pad"),
        lambda: SampleClip(8, keep_fraction=(0.6, 0.4)),
        lambda: SampleClip(8, skip_frames=3),
        lambda: SampleClip(8, clips=2, start="first"),
        lambda: PickReferences((1,)),
        lambda: PickReferences((3, 2)),
        lambda: Resize(480),
        lambda: Resize(480, 720, fit="fill"),
        lambda: Resize(480, 720, fit="letterbox", crop="subject"),
        lambda: RandomCrop(1.5, 2),
        lambda: DropCaption(2),
        lambda: Normalize(std=0),
        lambda: Normalize([123.675, 116.28, 103.53], [58.4, 57.1, 57.4]),
        lambda: Normalize(dtype=torch.uint8),
        lambda: ToDevice("gpu"),
    ],
)
def test_bad_arguments_are_refused_at_once(make):
    with pytest.raises(wdsvid.UsageError):
        make()


def test_rng_depends_on_the_seed_the_name_and_earlier_uses_of_that_name():
    def draws(seed, *names):
        sample = {"__seed__": seed}
        return [wdsvid.rng(sample, name).random() for name in names]

    first, second = draws(1, "a", "a")
    assert draws(1, "b", "a", "c", "a")[1::2] == [first, second]
    assert len({first, second, *draws(1, "b"), *draws(2, "a")}) == 4


def test_two_copies_of_a_stage_draw_differently(people_dataset):
    flip = RandomFlip()
    pipeline = [PickTrack(), SampleClip(1, start="first"), flip, flip, Decode()]
    sample = people_dataset["set/videos/one.mp4"]
    assert len({float(run(sample, pipeline, seed)["boxes"][0, 0]) for seed in range(20)}) == 2


def test_stages_leave_their_input_alone(people_dataset):
    sample = {**people_dataset[0], "__seed__": 1}
    for stage in EVERY_STAGE:
        before = dict(sample)
        result = stage(sample)
        assert sample.keys() == before.keys()
        assert all(sample[key] is before[key] for key in before)
        sample = result


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_normalize(dtype):
    pixels = torch.arange(256, dtype=torch.uint8).expand(2, 3, 1, 256)
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    expected = (pixels.double() / 255 - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[
        :, None, None
    ]
    once = Normalize(mean, std, dtype=dtype)({"video": pixels})
    torch.testing.assert_close(once["video"], expected.to(dtype))
    with pytest.raises(wdsvid.UsageError, match="Normalise once"):
        Normalize()(once)


def test_decode_gives_the_masks_of_the_part_asked_for(people_dataset):
    sample = run(people_dataset["set/videos/one.mp4"], [PickTrack(), SampleClip(1)])
    assert Decode()(sample)["masks"].sum() == 20 * 24
    assert Decode(part="head")(sample)["masks"].sum() == 32 * 38
    assert "masks" not in Decode(masks=False)(sample)
    with pytest.raises(wdsvid.Error, match="person 1 has no hand"):
        Decode(part="hand")(sample)
