"""`compute_layer`, and training from what it made."""

import shutil

import numpy as np
import pytest
import torch

import wdsvid
from tests.helpers import channels_last, extent, numbers, packed, run
from tests.http_server import serving
from tests.layers.helpers import append_two, tree
from tests.stages.test_alignment import MARKS, write_scene
from wdsvid import stages

BUCKETS = [
    wdsvid.Bucket(height=24, width=40, frames=12, global_batch_size=2),
    wdsvid.Bucket(height=24, width=40, frames=21, global_batch_size=4),
]


def pixels(bucket):
    size = stages.Resize(bucket.height, bucket.width)
    return [stages.SampleClip(bucket.frames), size, stages.RandomFlip(), stages.Decode()]


def encode(batch):
    latents = (batch["video"][:, ::4, :, ::2, ::2] / 255).bfloat16()
    return {
        "latents": latents,
        "noise": torch.rand(len(latents), 2),
        "mean": latents.mean((1, 2, 3, 4)),
    }


def compute(shards, name="vae", encode=encode, pipeline=pixels, **options):
    options = {"buckets": BUCKETS, "batch_size": 3, "quiet": True} | options
    return wdsvid.compute_layer(shards, name, encode, pipeline, **options)


def cached(bucket):
    return [stages.Load("latents")]


def remove_base(shards):
    for tar in shards.glob("*.tar"):
        tar.unlink()


@pytest.mark.parametrize("workers", [0, 2])
def test_latents_train_without_the_base_in_their_buckets(shards, workers):
    seen = {}

    def noting(batch):
        assert len(batch["__key__"]) <= 3
        returned = encode(batch)
        rows = zip(returned["latents"], batch["frame_indices"].clone(), strict=True)
        seen.update(zip(batch["__key__"], rows, strict=True))
        return returned

    state = torch.get_rng_state()
    assert compute(shards, encode=noting, num_workers=workers).samples == 21
    assert torch.get_rng_state().equal(state)
    remove_base(shards)
    dataset = wdsvid.Dataset(shards, "has('latents')", layers="vae")
    options = {"buckets": BUCKETS, "drop_last": False, "num_workers": workers}
    for batch in wdsvid.Loader(dataset, cached, **options):
        assert "video" not in batch
        assert batch["latents"].dtype == torch.bfloat16
        assert len(batch["latents"]) <= {3: 2, 6: 4}[batch["latents"].shape[1]]
        for n, key in enumerate(batch["__key__"]):
            latents, frames = seen.pop(key)
            assert batch["latents"][n].equal(latents)
            assert batch["frame_indices"][n].equal(frames)
            assert batch["caption"][n] == f"clip {batch['label'][n]}"
            assert batch["source"][n] == f"{batch['label'][n]:02d}.mp4"
            assert batch["meta"][n] == {"mean": latents.mean().item()}
    assert not seen


def test_recorded_buckets_serve_a_loader_that_is_given_none_or_only_some(shards):
    compute(shards)
    dataset = wdsvid.Dataset(shards, layers="vae")
    shapes = [one["latents"].shape[:2] for one in wdsvid.Loader(dataset, cached(None), 3)]
    assert sorted(shapes) == [(3, 3)] * 3 + [(3, 6)] * 4
    short = wdsvid.Loader(dataset, cached, buckets=BUCKETS[:1])
    assert (short.left_out, {one["latents"].shape[1] for one in short}) == (14, {3})


def test_decoding_beside_latents_gives_the_clip_that_they_are_of(shards):
    compute(shards)
    dataset = wdsvid.Dataset(shards, layers="vae")
    for batch in wdsvid.Loader(dataset, [stages.Load("latents"), stages.Decode()], 2):
        assert encode(batch)["latents"].equal(batch["latents"])
        assert batch["transform"][:, :, 0, 0].abs().unique().tolist() == [0.5]


@pytest.mark.parametrize(
    "pipeline",
    [
        [stages.SampleClip(4), stages.Load("latents")],
        [stages.Load("latents"), stages.Resize(8, 8), stages.Decode()],
        [stages.Load("latents"), stages.Decode(), stages.RandomFlip(1)],
        [stages.Load("latents"), lambda one: one | {"video": one["video"][::-1]}, stages.Decode()],
        [stages.Load("latents"), lambda one: stages.functional.select_frames(one, [0])],
    ],
)
def test_latents_cannot_follow_other_sampling_or_geometry(shards, pipeline):
    compute(wdsvid.Dataset(shards)[-2:])
    dataset = wdsvid.Dataset(shards, layers="vae")
    with pytest.raises(wdsvid.UsageError, match="computed from one clip"):
        next(iter(wdsvid.Loader(dataset, pipeline)))
    with pytest.raises(wdsvid.UsageError, match="computed from one clip"):
        run(dataset[-1], [*pipeline, stages.Decode()])


def test_arrays_of_different_clips_are_not_loaded_together(shards):
    for seed in (0, 1):
        compute(shards, f"vae{seed}", lambda b, n=seed: {f"z{n}": b["video"][:, 0]}, seed=seed)
    with pytest.raises(wdsvid.UsageError, match="'z1' was computed from another clip"):
        stages.Load("z0", "z1")(wdsvid.Dataset(shards, layers=["vae0", "vae1"])[-1])


def test_text_embeddings_go_with_any_clip_and_keep_the_captions_that_they_are_of(shards):
    def embed(batch):
        return {"text": [np.frombuffer(one.encode(), np.uint8) for one in batch["caption"]]}

    wdsvid.add_layer(shards, "new", [{"source": "03.mp4", "caption": "other"}], quiet=True)
    compute(wdsvid.Dataset(shards, layers="new"), "t5", embed, [], buckets=(), num_workers=1)
    wdsvid.add_layer(shards, "newer", [{"source": "04.mp4", "caption": "newer"}], quiet=True)
    pipeline = [stages.Load("text"), stages.SampleClip(2), stages.RandomFlip(), stages.Decode()]
    for batch in wdsvid.Loader(wdsvid.Dataset(shards, layers="t5"), pipeline):
        assert batch["text"].numpy().tobytes().decode() == batch["caption"][0]
    both = wdsvid.Dataset(shards, layers=["newer", "t5"])
    assert [one["caption"] for one in both[2:5]] == ["clip 2", "other", "newer"]

    wdsvid.add_layer(
        shards, "new", [{"source": "03.mp4", "caption": "x"}], overwrite=True, quiet=True
    )
    with pytest.raises(wdsvid.UsageError, match="input layers have changed"):
        compute(wdsvid.Dataset(shards, layers="new"), "t5", embed, [], buckets=())


def test_any_division_of_the_work_gives_the_same_bytes(shards, tmp_path):
    compute(shards, tmp_path / "alone")
    compute(shards, tmp_path / "workers", num_workers=2)
    for task in (2, 0, 1):
        summary = compute(shards, tmp_path / "tasks", task=f"{task}/3")
        assert summary.is_finished == (task == 1)
        if not summary.is_finished:
            with pytest.raises(wdsvid.Error, match="tasks: the layer is unfinished"):
                wdsvid.Dataset(shards, layers=tmp_path / "tasks")
    assert tree(tmp_path / "alone") == tree(tmp_path / "workers") == tree(tmp_path / "tasks")


def test_only_what_is_missing_is_computed(shards):
    sources, models = [], []

    def failing(batch, model):
        if model == 1 and len(sources) > 10:
            raise KeyboardInterrupt
        sources.extend(batch["source"])
        return encode(batch)

    def setup():
        models.append(None)
        return len(models)

    with pytest.raises(KeyboardInterrupt):
        compute(shards, encode=failing, setup=setup)
    before = len(sources)
    assert 0 < compute(shards, encode=failing, setup=setup).written == len(sources) - before < 21
    append_two(shards)
    sources.clear()
    for _ in range(2):
        assert compute(shards, encode=failing, setup=setup).samples == 23
    assert (sources, len(models)) == (["23.mp4", "24.mp4"], 3)


def test_a_wider_subset_adds_to_a_layer_that_a_job_is_reading(shards):
    compute(wdsvid.Dataset(shards, "label % 2 == 0"))
    running = wdsvid.Dataset(shards, layers="vae")
    assert compute(shards).written == 10
    assert len(list(wdsvid.Loader(running, cached(None)))) == 11
    assert len(list(wdsvid.Loader(wdsvid.Dataset(shards, layers="vae"), cached(None)))) == 21


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"version": "2"}, "version"),
        ({"seed": 1}, "seed"),
        ({"buckets": BUCKETS[:1]}, "buckets"),
        ({"pipeline": lambda bucket: [*pixels(bucket), stages.Normalize()]}, "pipeline"),
    ],
)
def test_a_change_is_refused_unless_it_overwrites(shards, tmp_path, change, name):
    compute(shards)
    before = tree(shards / "layers/vae")
    with pytest.raises(wdsvid.UsageError, match=f"vae: a layer already exists there, whose {name}"):
        compute(shards, **change)
    compute(shards, task="0/2", overwrite=True, **change)
    assert before.items() <= tree(shards / "layers/vae").items()
    compute(shards, task="1/2", overwrite=True, **change)
    compute(shards, tmp_path / "fresh", **change)
    assert tree(shards / "layers/vae") == tree(tmp_path / "fresh")


def test_a_refusal_names_just_the_first_difference(shards):
    def refusal(dataset=shards, **change):
        with pytest.raises(wdsvid.UsageError, match="give overwrite=True") as raised:
            compute(dataset, **change)
        return str(raised.value).partition(", whose ")[2].partition(". To replace it")[0]

    compute(shards)
    other = wdsvid.Bucket(height=24, width=40, frames=16, global_batch_size=4, where="label > 1")
    had = "buckets had Bucket(height=24, width=40, frames=21) where this call has"
    assert refusal(buckets=BUCKETS[:1]) == f"{had} no more"
    assert refusal(buckets=[BUCKETS[0], other]) == (
        f"{had} Bucket(height=24, width=40, frames=16, where='label > 1')"
    )
    assert refusal(pipeline=lambda bucket: [*pixels(bucket), stages.Normalize()]) == (
        f"pipeline had no more where this call has {stages.Normalize()!r}"
    )
    assert refusal(version="2") == 'version was "" and is now "2"'
    wdsvid.add_layer(shards, "new", [{"source": "03.mp4", "caption": "x"}], quiet=True)
    assert refusal(wdsvid.Dataset(shards, layers="new")).startswith("input layers were others")


def test_overwrite_computes_again_though_nothing_recorded_has_changed(shards):
    for level in (1, 2):
        compute(shards, encode=lambda b, n=level: {"n": [n] * len(b["source"])}, overwrite=True)
    assert len(wdsvid.Dataset(shards, "meta.n == 2", layers="vae")) == 21


def test_a_damaged_sample_raises_or_is_left_out(numbered, tmp_path):
    shards = shutil.copytree(numbered, tmp_path / "shards")
    last = max(shards.glob("*.tar"))
    last.write_bytes(last.read_bytes()[:-4000])
    with pytest.raises(wdsvid.Error, match=r"sample 22-\w+"):
        compute(shards)
    summary = compute(shards, on_error="skip")
    assert (summary.samples, len(summary.skipped)) == (20, 1)
    shutil.copy(numbered / last.name, last)
    assert compute(shards).written == 1


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        (lambda batch: batch["video"], "encode returned Tensor. Return a dict"),
        (lambda batch: {"z": torch.zeros(7, 2)}, r"'z' as \(7, 2\), for a batch of"),
        (lambda batch: {"caption": "ab"}, "'caption' as str"),
        (lambda batch: {"video": batch["video"]}, "called video, a name that samples already use"),
    ],
)
def test_what_encode_gets_wrong_is_explained(shards, returned, words):
    with pytest.raises(wdsvid.Error, match=words):
        compute(shards, encode=returned)


@pytest.mark.parametrize("order", [1, -1])
def test_tracks_are_mapped_back_to_the_source(tmp_path, order):
    def detect(batch):
        masks = (batch["pixels"][:, :, 1] > 127).numpy()
        each = ({"masks": its, "boxes": np.array([*map(extent, its)])} for its in masks)
        return {"tracks": [[{"id": 3, "part": "mark", **one}] for one in each]}

    packed([{"video": write_scene(tmp_path, 0, 1)["video"]}], tmp_path / "out", workers=1)
    moves = [stages.Resize(150, 300, fit="letterbox"), stages.RandomFlip(1)]
    steps = [*moves, stages.Decode()] if order > 0 else [stages.Decode(), *moves]
    pipeline = [
        stages.SampleClip(4, stride=3, start="first"),
        *steps,
        stages.Select(pixels="video"),
    ]
    compute(tmp_path / "out", "found", detect, pipeline, buckets=())
    sample = wdsvid.Dataset(tmp_path / "out", "people == 1", layers="found")[0]
    assert sample["tracks"][3]["mark"].valid_frames.tolist() == [0, 3, 6, 9]
    decoded = run(sample, [stages.PickTrack("mark"), stages.Decode()])
    assert np.abs(decoded["boxes"][::3].numpy() - MARKS[::3]).max() <= 1
    assert np.abs([*map(extent, decoded["masks"][::3])] - MARKS[::3]).max() <= 1


def test_from_afar_a_sample_takes_one_request_and_resumes_on_any_topology(shards):
    compute(shards)
    remove_base(shards)

    def keys(loader):
        return [batch["__key__"] for batch in loader]

    with serving(shards) as server:
        dataset = wdsvid.Dataset(server.url, layers="vae")
        loader = wdsvid.Loader(dataset, cached, buckets=BUCKETS)
        whole, stats = keys(loader), loader.stats()
        assert stats["reads"] == stats["samples"]
        loader.set_epoch(0, step=3)
        ranks = [
            wdsvid.Loader(dataset, cached, buckets=BUCKETS, rank=n, world_size=2) for n in (0, 1)
        ]
        for rank in ranks:
            rank.load_state_dict(loader.state_dict())
        assert [a + b for a, b in zip(*map(keys, ranks), strict=True)] == whole[3:]


def test_numbers_are_painted_on_the_frames_that_are_recorded(shards):
    def read(batch):
        return {"painted": torch.tensor([numbers(channels_last(one)) for one in batch["video"]])}

    def reverse(sample):
        return stages.functional.select_frames(sample, slice(None, None, -1))

    compute(
        shards, "n", read, [stages.SampleClip(4, stride=2), stages.Decode(), reverse], buckets=()
    )
    for batch in wdsvid.Loader(wdsvid.Dataset(shards, layers="n"), [stages.Load("painted")], 4):
        assert batch["painted"].equal(batch["frame_indices"])


def test_what_a_layer_copied_never_hides_newer_values(shards):
    def score(level, count):
        records = [
            {"source": f"{n:02d}.mp4", "q": level, "caption": f"{level}"} for n in range(count)
        ]
        wdsvid.add_layer(shards, "scores", records, overwrite=True, quiet=True)

    for count in (4, 6):  # More scores leave what was computed from the first ones valid.
        score(5, count)
        assert compute(wdsvid.Dataset(shards, "meta.q > 3", layers="scores")).written == 2
    score(1, 6)
    assert not len(wdsvid.Dataset(shards, "meta.q > 3", layers=["scores", "vae"]))
    assert wdsvid.Dataset(shards, layers=["scores", "vae"])[3]["caption"] == "1"
    assert [one["caption"] for one in wdsvid.Dataset(shards, "meta.q > 3", layers="vae")] == [
        "5"
    ] * 4


def test_a_checkpoint_survives_an_append_that_fills_an_empty_bucket(shards):
    buckets = [*BUCKETS, wdsvid.Bucket(height=24, width=40, frames=33, global_batch_size=1)]
    compute(shards, buckets=buckets)
    loader = wdsvid.Loader(wdsvid.Dataset(shards, layers="vae"), cached(None), 2)
    loader.set_epoch(0, step=4)
    state, rest = loader.state_dict(), [one["__key__"] for one in loader]
    append_two(shards)
    compute(shards, buckets=buckets)
    loader = wdsvid.Loader(wdsvid.Dataset(shards, layers="vae"), cached(None), 2)
    loader.load_state_dict(state)
    assert [one["__key__"] for one in loader] == rest
    assert 9 in {one["latents"].shape[1] for one in loader}


def test_shards_can_be_computed_one_by_one(shards):
    assert [compute(tar).samples for tar in sorted(shards.glob("*.tar"))][-1] == 21


def test_a_task_that_comes_late_begins_nothing_anew(shards):
    one = wdsvid.Dataset(shards)[-1:]
    assert not compute(one, task="0/2", overwrite=True).is_finished
    assert compute(one, task="1/2", overwrite=True).is_finished
    assert not (shards / "layers/vae/.packing").exists()


def test_tracks_are_refused_after_a_resize_that_cannot_be_traced(shards):
    def detect(batch):
        return {"tracks": [[{"id": 1, "part": "face", "valid_frames": [0]}]] * len(batch["source"])}

    pipeline = [stages.Decode(), lambda one: one | {"video": one["video"][..., ::2, ::2]}]
    with pytest.raises(wdsvid.UsageError, match="cannot be mapped back"):
        compute(shards, "found", detect, pipeline, buckets=())
