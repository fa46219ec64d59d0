"""Choosing samples and buckets from many indexes at a time."""

import math

import numpy as np
import pytest

import wdsvid
from wdsvid import stages
from wdsvid.loading.order.buckets import best_buckets
from wdsvid.shards import joined


def documented_bucket(buckets, height, width, allowed):
    def distance(one):
        return abs(math.log(one.width / one.height) - math.log(width / height))

    if not (choices := [one for one, holds in zip(buckets, allowed, strict=True) if holds]):
        return None
    choices = [one for one in choices if distance(one) <= min(map(distance, choices)) + 0.08]
    fitting = [one for one in choices if one.height <= height and one.width <= round(width)]
    sign = -1 if fitting else 1
    return min(fitting or choices, key=lambda one: (sign * one.height * one.width, -one.frames))


def test_samples_of_more_sizes_than_are_told_apart_at_first_get_the_documented_bucket():
    shapes = [(480, 832), (720, 1280), (832, 480), (640, 640)]
    buckets = [
        wdsvid.Bucket(height=height, width=width, frames=frames, global_batch_size=1)
        for height, width in shapes
        for frames in (17, 49)
    ]
    random, count = np.random.default_rng(0), 8000
    heights, widths = random.choice(random.integers(200, 1500, 60), (2, count)).astype("<u4")
    aspects, allowed = random.choice([1, 1.0001, 4 / 3], count), random.random((8, count)) < 0.7
    columns = {"height": heights, "width": widths, "pixel_aspect": aspects}
    chosen = best_buckets(buckets, columns.__getitem__, allowed)
    for n in range(count):
        wanted = documented_bucket(buckets, heights[n], widths[n] * aspects[n], allowed[:, n])
        assert chosen[:, n].tolist() == [one is wanted for one in buckets]


@pytest.mark.parametrize("together", [1, 2, 64])
def test_subsets_do_not_depend_on_how_many_indexes_are_joined(numbered, monkeypatch, together):
    monkeypatch.setattr(joined, "_MOST_SHARDS", together)
    dataset = wdsvid.Dataset(numbered, "label != 13 and frames % 3 != 0")[1:].without([2, -1])
    labels = [n for n in range(23) if n != 13 and (10 + n) % 3][1:-1]
    del labels[2]
    assert len(list(numbered.glob("*.tar"))) > 2 and dataset.table()["label"] == labels
    pipeline = [stages.SampleClip(9, fps=12.5), stages.Decode()]  # 17 frames at 25 a second.
    loader = wdsvid.Loader(dataset, pipeline, shuffle=False, drop_unusable=True)
    assert [int(batch["label"]) for batch in loader] == [n for n in labels if 10 + n >= 17]


def test_a_short_video_is_not_said_to_lack_what_a_bucket_of_stills_asks(numbered, caplog):
    shape = {"height": 8, "width": 8, "global_batch_size": 1}
    buckets = [
        wdsvid.Bucket(frames=1, where="is_image", **shape),
        wdsvid.Bucket(frames=12, **shape),
    ]
    wdsvid.Loader(numbered, lambda one: [stages.SampleClip(one.frames)], buckets=buckets)
    assert "left out 2 of 23 samples: 2 not meeting `frames >= 12`" in caplog.text
