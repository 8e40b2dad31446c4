import dataclasses

import numpy as np
import pytest

from holdover.data import prepare
from holdover.data.source import TEST, TRAIN, from_arrays
from holdover.errors import UserError


def source_of(labels, pictures=None, groups=None):
    """Each sample's picture spells out a number: by default, its own."""
    pictures = np.arange(len(labels)) if pictures is None else pictures
    images = pictures.astype("u4").view(np.uint8).reshape(-1, 2, 2, 1)
    classes = [str(label) for label in range(max(labels) + 1)]
    source = from_arrays("made up", {TRAIN: (images, np.array(labels))}, classes)
    return dataclasses.replace(source, groups=None if groups is None else tuple(map(str, groups)))


def rows(data):
    return [[int(name) for name in split.names] for split in (data.train, data.val, data.test)]


@pytest.mark.parametrize("seed", range(10))
def test_every_class_is_split_in_proportion(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(20, 200, size=rng.integers(2, 6))
    labels = rng.permutation(np.repeat(range(len(counts)), counts))
    val, test = rng.uniform(0.1, 0.3, 2)
    data = prepare(source_of(labels), val_fraction=val, test_fraction=test, split_seed=seed)
    assert np.abs(np.bincount(data.test.labels) - test * counts).max() <= 0.5
    assert np.abs(np.bincount(data.val.labels) - val * counts).max() <= 1
    for split, own in zip((data.train, data.val, data.test), rows(data), strict=True):
        assert split.take(range(len(split))).ravel().view("u4").tolist() == own
        assert split.labels.tolist() == labels[own].tolist()
        assert split.labels.dtype == np.int32


@pytest.mark.parametrize("seed", range(10))
def test_twins_and_groups_stay_together_and_folds_cover_each_image_once(seed):
    rng = np.random.default_rng(seed)
    pictures = rng.integers(1500, size=200)
    labels = pictures % 3
    groups = rng.integers(60, size=200) if seed % 2 else None
    source, folds = source_of(labels, pictures, groups), int(rng.integers(2, 6))
    tested = []
    for fold in [None, *range(folds)]:
        splits = rows(prepare(source, folds=folds, fold=fold, split_seed=seed))
        assert sorted(np.concatenate(splits)) == list(range(200))
        for keys in (pictures, pictures if groups is None else groups):
            assert sum(len(set(keys[split])) for split in splits) == len(set(keys))
        tested += splits[2] if fold is not None else []
    assert sorted(tested) == list(range(200))


def test_the_test_set_depends_on_the_seed_alone():
    def tested(source, **options):
        return set(prepare(source, **options).test.take(slice(None)).ravel().view("u4"))

    labels, order = np.arange(100) % 2, np.random.default_rng(0).permutation(100)
    first = tested(source_of(labels))
    assert tested(source_of(labels), val_fraction=0.4, channels=1) == first
    assert tested(source_of(labels[order], pictures=order)) == first
    assert tested(source_of(labels), split_seed=1) != first


@pytest.mark.parametrize("seed", range(4))
def test_a_group_of_half_the_data_goes_to_training(seed):
    groups = np.maximum(np.arange(100), 49)
    data = prepare(source_of(np.arange(100) % 2, groups=groups), split_seed=seed)
    assert list(map(len, rows(data))) == [80, 10, 10]


def test_folds_of_tiny_classes_are_even():
    source = source_of(np.arange(30) // 2)
    assert [len(prepare(source, fold=k, val_fraction=0).test) for k in range(5)] == [6] * 5


def test_small_classes_fill_train_then_test_then_val(caplog):
    data = prepare(source_of([0] * 20 + [1] + [2] * 2 + [3] * 3))
    counts = [
        np.bincount(s.labels, minlength=4).tolist() for s in (data.train, data.test, data.val)
    ]
    assert counts == [[16, 1, 1, 1], [2, 0, 1, 1], [2, 0, 0, 1]]
    assert [message.partition(" class ")[2] for message in caplog.messages] == [
        "'1' (1 image): none is in val or test",
        "'2' (2 images): none is in val",
    ]


def test_folds_pool_a_sources_own_test_set():
    source = dataclasses.replace(source_of([0, 1] * 10), splits=np.repeat([TRAIN, TEST], [14, 6]))
    assert rows(prepare(source, test_fraction=0.5))[2] == list(range(14, 20))
    tested = [row for k in range(2) for row in rows(prepare(source, folds=2, fold=k))[2]]
    assert sorted(tested) == list(range(20))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"val_fraction": -0.1}, "data.val_fraction must"),
        ({"test_fraction": 1}, "data.test_fraction must"),
        ({"val_fraction": 0.5, "test_fraction": 0.5}, "nothing to train on"),
        ({"fold": 5}, "from 0 to 4"),
        ({"fold": 0, "folds": 1}, "data.folds must"),
        ({"fold": 0, "folds": 10**9}, "limit of 1,000"),
        ({"fold": 0}, "use fewer folds"),
        ({}, "data.val_fraction: too few"),
        ({"size": 0}, "data.size"),
        ({"size": [1, 2, 3]}, "data.size"),
        ({"channels": 0}, "data.channels"),
    ],
)
def test_impossible_options_name_their_key(options, message):
    with pytest.raises(UserError, match=message):
        prepare(source_of([0, 1] * 4, groups=[0] * 4 + [1] * 4), **options)
