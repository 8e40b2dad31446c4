"""Accumulation, the plateau schedule, and the manual's recipes, in whole runs."""

import re

import jax
import numpy as np
import optax
import pytest
from harness.runs import differences
from numpy.testing import assert_allclose

import holdover
from holdover.errors import UserError

TINY = ("experiment=digits", "model=gru", "model.strips=1", "model.hidden=4", "epochs=2")


@pytest.fixture(scope="module")
def recipes(root):
    page = (root / "docs" / "schedules.md").read_text()
    (code,) = re.findall(r"```python\n(import jax.*?)\nholdover\.train", page, re.DOTALL)
    exec(code, names := {"__name__": "recipes"})
    return names


def assert_same_end(resumed, whole):
    """The logs differ only in that the shorter run was tested where it ended."""
    assert differences(resumed.path, whole.path) == ["log"]
    logged = ["lr", "train_loss", "val_loss"]
    assert resumed.metrics[logged].equals(whole.metrics[logged])


@pytest.mark.parametrize("objects", [{}, {"optimizer": optax.adamw}], ids=["built in", "own"])
def test_four_accumulated_batches_are_one_of_four_times_the_size(objects):
    settings = (*TINY, "ema=0.9", "schedule.warmup=20%", "optimizer.clip_norm=0.1")
    whole = holdover.train(*settings, "batch_size=400", **objects)
    parts = holdover.train(*settings, "batch_size=100", "accumulate=4", **objects)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=0, atol=1e-5), parts.params, whole.params)
    logged = ["step", "lr", "train_loss", "val_loss"]
    assert_allclose(parts.metrics[logged], whole.metrics[logged], rtol=1e-5)


def test_the_rate_falls_when_the_validation_loss_stalls_and_resumes_so():
    # This loss climbs the cross-entropy, so the first epoch's val_loss stays the lowest.
    def uphill(logits, labels):
        return -optax.softmax_cross_entropy_with_integer_labels(logits, labels)

    plateau = ("schedule=plateau", "schedule.patience=2", "schedule.min_lr=1e-4", "accumulate=2")
    whole = holdover.train(*TINY, *plateau, "epochs=6", loss=uphill)
    assert_allclose(whole.metrics.lr, [3e-3, 3e-3, 3e-3, 3e-4, 3e-4, 1e-4], rtol=1e-5)
    first = holdover.train(*TINY, *plateau, "epochs=4", loss=uphill)
    assert_same_end(holdover.resume(first, "epochs=6", loss=uphill), whole)


@pytest.mark.parametrize("name", ["muon", "sam", "schedule_free"])
def test_a_recipe_learns_and_resumes_exactly(name, recipes):
    settings, optimizer = (*TINY, "schedule=fixed"), recipes[name]
    whole = holdover.train(*settings, optimizer=optimizer)
    assert (np.diff(whole.metrics.val_loss) < 0).all()
    first = holdover.train(*settings, "epochs=1", optimizer=optimizer)
    assert_same_end(holdover.resume(first, "epochs=2", optimizer=optimizer), whole)


def test_what_cannot_be_combined_is_refused(recipes):
    with pytest.raises(UserError, match="accumulate: your optimiser asks for"):
        holdover.train(*TINY, "accumulate=2", optimizer=recipes["sam"])
    with pytest.raises(UserError, match="plateau needs a validation set"):
        holdover.train(*TINY, "schedule=plateau", "data.val_fraction=0")
