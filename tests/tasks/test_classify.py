"""The parts of a classifier's step."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import holdover
from holdover import data
from holdover.core.task import moving_average
from holdover.tasks.classify.task import CrossEntropy, class_weights, mean_by_class
from holdover.tasks.gradient_step import Placement
from holdover.tasks.vision.feed import Feed, pixel_statistics
from holdover.tasks.vision.forward import in_batches


@pytest.fixture(scope="module")
def split():
    return data.prepare(data.digits()).val


def test_cross_entropy_with_smoothing_and_class_weights_on_literal_values():
    logits, labels = jnp.log(jnp.array([[0.8, 0.2], [0.6, 0.4]])), jnp.array([0, 1])
    first, second = -np.log([0.8, 0.4])
    losses = CrossEntropy()(logits, labels)
    assert mean_by_class(losses, labels, None) == pytest.approx((first + second) / 2)
    assert mean_by_class(losses, labels, (1, 3)) == pytest.approx((first + 3 * second) / 4)
    smoothed = -(0.9 * np.log(0.8) + 0.1 * np.log(0.2))
    assert CrossEntropy(0.2)(logits, labels)[0] == pytest.approx(smoothed)


def test_class_weights_balance_the_classes_or_come_by_name():
    labels, classes = np.array([0, 0, 0, 1]), ("cat", "dog")
    assert class_weights("balanced", labels, classes) == pytest.approx((2 / 3, 2))
    assert class_weights({"dog": 5}, labels, classes) == class_weights([1, 5], labels, classes)
    with pytest.raises(holdover.UserError, match="did you mean dog"):
        class_weights({"dogs": 5}, labels, classes)


def test_the_moving_average_warms_up_and_leaves_a_fixed_tables_bits_alone():
    table = jnp.linspace(1e-4, 0.02, 1000)
    old, new = {"w": jnp.zeros(()), "table": table}, {"w": jnp.ones(()), "table": table}
    assert moving_average(old, new, 0.99, 0)["w"] == pytest.approx(0.9)
    late = jax.jit(moving_average)(old, new, 0.99, 10**6)
    assert late["w"] == pytest.approx(0.01, rel=1e-4)
    np.testing.assert_array_equal(late["table"], table)


def test_an_epoch_holds_every_image_and_a_batch_follows_from_seed_and_step(split):
    def feed(seed=0, resident=False):
        return Feed(
            split, 50, seed, Placement.across(jax.devices()[:1]).state if resident else None
        )

    first = np.concatenate([feed().rows(step) for step in range(4)])
    assert sorted(first[: len(split)]) == list(range(len(split)))
    assert len({tuple(f.rows(t)) for f, t in [(feed(), 0), (feed(), 4), (feed(1), 0)]}) == 3
    for streamed, resident in zip(feed().batch(5), feed(resident=True).batch(5), strict=True):
        np.testing.assert_array_equal(streamed, resident)


def test_the_next_batch_is_launched_before_one_is_read_and_padding_is_dropped():
    pixels, launched = np.arange(5).reshape(5, 1, 1, 1), []

    def forward(offset, batch):
        launched.append(len(batch))
        return batch.ravel() + offset

    batches = in_batches(forward, 10, pixels.__getitem__, len(pixels), 2)
    assert (next(batches).tolist(), launched) == ([10, 11], [2, 2])
    assert ([batch.tolist() for batch in batches], launched) == ([[12, 13], [14]], [2, 2, 2])


def test_pixel_statistics_are_those_of_the_images(split):
    pixels, found = split.take(slice(None)) / 255, pixel_statistics(split, 255)
    assert (found["mean"][0], found["var"][0]) == pytest.approx((pixels.mean(), pixels.var()))


def test_two_devices_match_one_to_rounding_and_their_checkpoint_opens_on_one():
    # Two steps: over many, training amplifies rounding as it would a reordered batch's.
    settings = ["experiment=digits", "device=cpu", "epochs=1", "batch_size=720", "optimizer=sgd"]
    settings += ["augment.shift=0.1"]
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=2"
    env = os.environ | {"XLA_FLAGS": flags}
    code = f"import holdover; holdover.train(*{settings}, 'run_dir=two')"
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
    one, two = holdover.train(*settings), holdover.load("two")
    assert json.loads((two.path / "run.json").read_text())["device"] == "2 x cpu"
    # Statistics over each half of a batch would differ by far more.
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=2e-6), one.variables, two.variables
    )
    assert two.metrics.train_loss[0] == pytest.approx(one.metrics.train_loss[0], rel=1e-5)
    assert holdover.resume("two", "epochs=2").epoch == 2


@pytest.mark.slow
def test_lenet_reaches_the_published_accuracy(real_data):
    settings = ("experiment=lenet_mnist", f"data.path={real_data('mnist')}")
    runs = [holdover.train(*settings, f"seed={seed}") for seed in (100, 101, 102)]
    assert sum(leaf.size for leaf in jax.tree.leaves(runs[0].params)) == 431_080
    assert np.mean([run.metrics.test_accuracy[0] for run in runs]) >= 0.988
