"""What a model has seen before is never held out."""

from dataclasses import replace

import numpy as np
import pytest

from holdover.data import arrays, prepare
from holdover.errors import UserError


@pytest.fixture
def source(noise):
    """The first `count` of a fixed row of pictures."""
    pictures = noise((300, 8, 8))

    def source(count=200, start=0, groups=None):
        found = arrays((pictures[start:count], np.arange(start, count) % 2), "mine")
        return replace(found, groups=groups and tuple(map(str, groups)))

    return source


def names(*splits):
    return {name for split in splits for name in split.names}


@pytest.mark.parametrize("options", [{}, {"fold": 2}, {"val_fraction": 0}])
def test_the_same_split_stays_as_it_is(source, options):
    first = prepare(source(), **options)
    assert prepare(source(), seen=first.samples.seen(), **options).fingerprint == first.fingerprint


@pytest.mark.parametrize(("count", "seed"), [(200, 1), (300, 0), (300, 1)])
def test_another_split_holds_out_only_what_is_new_and_keeps_its_size(source, count, seed):
    first = prepare(source())
    second = prepare(source(count), seen=first.samples.seen(), split_seed=seed)
    assert not names(second.test) & names(first.train, first.val)
    assert not names(second.val) & names(first.train)
    assert [len(split) for split in second.splits.values()] == [count * n / 10 for n in (8, 1, 1)]


def test_a_fold_loses_what_was_seen_and_is_refused_if_that_is_all(source):
    first = prepare(source(), fold=0)
    with pytest.raises(UserError, match="has seen every image that could be in the test set"):
        prepare(source(), seen=first.samples.seen(), fold=1)
    grown = prepare(source(300), seen=first.samples.seen(), fold=1)
    assert names(grown.test) == names(prepare(source(300), fold=1).test) - names(
        first.train, first.val
    )


def test_a_patients_other_scans_count_as_seen(source):
    first = prepare(source(100, groups=range(100)))
    second = prepare(source(200, 100, groups=range(100)), seen=first.samples.seen(), split_seed=1)
    assert set(second.test.groups) == set(first.test.groups)


def test_a_record_holds_each_sample_once_in_the_set_nearest_training(source):
    first, second = (prepare(source(), split_seed=seed) for seed in (0, 1))
    both = first.samples.followed_by(second.samples).seen()
    trained = names(first.train, second.train)
    assert np.bincount(both.splits).tolist() == [
        len(trained),
        len(names(first.val, second.val) - trained),
    ]
