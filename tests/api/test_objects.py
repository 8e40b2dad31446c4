"""Whatever a config can name, a notebook can pass; and models that know when they are training."""

from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from numpy.testing import assert_allclose

import holdover
from holdover.core.nnx import as_linen
from holdover.report.curves import curve_names

LABELS = np.arange(40) % 2
IMAGES = np.uint8(
    np.random.default_rng(0).integers(0, 99, (40, 4, 4, 1)) + 150 * LABELS[:, None, None, None]
)
DATA = IMAGES, LABELS
SMALL = ("experiment=digits", "epochs=2", "batch_size=8", "schedule=fixed", "schedule.base_lr=0.05")


class Linear(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(x.reshape(len(x), -1))


train = partial(holdover.train, *SMALL, data=DATA, model=Linear())


def constant(value):
    def loss(logits, labels):
        return 0 * logits[:, 0] + value, {"margin": abs(logits[:, 0] - logits[:, 1])}

    return loss


@pytest.fixture(scope="module")
def with_closures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("closures")
    return [train(f"run_dir={folder / str(value)}", loss=constant(value)) for value in (2.0, 3.0)]


def test_two_losses_from_one_closure_are_two_groups_and_cannot_be_swapped(with_closures):
    table = holdover.compare(*with_closures, value="train_loss").table
    assert (table["mean"].tolist(), table["runs"].tolist()) == ([2, 3], [1, 1])
    objects = {"data": DATA, "model": Linear()}
    with pytest.raises(holdover.UserError, match=r"loss\.captured\.value was 2\.0, and is 3\.0"):
        holdover.resume(with_closures[0], loss=constant(3.0), **objects)
    assert holdover.resume(with_closures[0], loss=constant(2.0), **objects).epoch == 2


def test_a_loss_that_is_changed_between_two_runs_is_compiled_again():
    value = 2.0

    def loss(logits, labels):
        return 0 * logits[:, 0] + value

    first = train(loss=loss)
    value = 3.0
    assert [run.metrics.train_loss[0] for run in (first, train(loss=loss))] == [2, 3]


def test_a_metric_that_is_to_choose_and_is_not_logged_gets_a_warning(caplog):
    train("+metrics.gap.higher_is_better=false", "best_by=gap")
    assert caplog.text.count("best_by: gap was not logged") == 1


def test_a_losss_extras_reach_the_log_and_the_curves(with_closures):
    run = with_closures[0]
    assert (run.metrics.margin > 0).all()
    titles = curve_names(run.metrics.to_dict("records"), ["val_accuracy"])
    scores = ["val_accuracy", "val_loss", "val_macro_f1", "val_balanced_accuracy", "val_auc"]
    assert titles == [*scores, "margin", "train_loss", "lr"]


def test_an_augmentation_an_optimiser_and_a_schedule_as_objects():
    def first_pixel(logits, labels):
        return logits[:, 0]

    class Probe(nn.Module):
        @nn.compact
        def __call__(self, x):
            return x[:, 0, :2, 0] + self.param("shift", nn.initializers.zeros, ())

    run = holdover.train(
        *SMALL[:3],
        "data.normalize=false",
        data=lambda: DATA,
        model=Probe,
        loss=first_pixel,
        augment=lambda images, key: jnp.full_like(images, 7),
        optimizer=optax.sgd,
        schedule=optax.piecewise_constant_schedule(0.5, {4: 0.5}),
    )
    # The gradient is 1, so the shift falls by the rate in each of an epoch's four steps.
    assert run.metrics.lr.tolist() == [0.5, 0.25]
    assert run.metrics.train_loss.tolist() == pytest.approx([7 - 0.75, 5 - 0.375], abs=1e-3)
    assert run.params["shift"] == -3


def test_a_data_source_and_an_augmentation_from_the_config(outside, cli):
    own = ("data._target_=my_parts.stripes", "data.count=30", "augment._target_=my_parts.invert")
    run = holdover.train("experiment=images", "model=small", "epochs=1", *own, config_dir=outside)
    assert run.classes == ("across", "down")
    assert "accuracy" in cli("eval", run.path, "--trust").out


def test_an_object_that_drops_a_recipes_settings_gets_a_notice(caplog):
    with pytest.raises(holdover.UserError, match="must hold a whole episode"):
        holdover.train("experiment=fetch_reach", "replay.capacity=5", agent=holdover.rl.td3())
    dropped = ("hidden=[64, 64]", "gamma=0.9", "tau=0.05", "action_noise=0.2", "random_actions=0.3")
    assert [setting for setting in dropped if f"agent.{setting}" not in caplog.text] == []
    assert caplog.text.count("agent.") == 5


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ({"optimizer": optax.adam(1e-3)}, "a function of the rate"),
        ({"schedule": optax.constant_schedule(0.1)}, "would have no effect"),
        ({"augment": lambda images, key: images[:, :2]}, "must return images of shapes"),
        ({"augment": lambda images: images}, r"function of \(images, key\)"),
        ({"metrics": {"auc": len}}, "needs its direction"),
        ({"model": "resnet"}, "'model=resnet'"),
        ({"data": 3}, "data"),
    ],
)
def test_a_wrong_object_costs_one_line(objects, said):
    with pytest.raises(holdover.UserError, match=said):
        train(**objects)
    assert not Path("runs").exists()


def test_a_wrong_argument_costs_one_line(with_closures):
    with pytest.raises(holdover.UserError, match=r"'split'.*'key=value'"):
        with_closures[0].evaluate(split="val")
    with pytest.raises(holdover.UserError, match=r"predict\(images\)"):
        with_closures[0].predict(IMAGES, threshold=0.5)
    with pytest.raises(holdover.UserError, match="one string"):
        holdover.train(["experiment=digits"])


class OddFlag(nn.Module):
    @nn.compact
    def __call__(self, x, is_train=False):
        x = nn.BatchNorm(not is_train, momentum=0.5, name="bn")(x.reshape(len(x), -1) + 3)
        return nn.Dense(2)(x)


class InNnx(nnx.Module):
    def __init__(self, num_classes, *, rngs):
        self.bn = nnx.BatchNorm(16, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.layers = nnx.List([nnx.Linear(16, num_classes, rngs=rngs)])

    def __call__(self, x):
        return self.layers[0](self.dropout(self.bn(x.reshape(len(x), -1) + 3)))


@pytest.mark.parametrize(
    "make",
    [
        OddFlag,
        lambda: InNnx,
        lambda: InNnx(2, rngs=nnx.Rngs(0)),
        lambda: nnx.bridge.to_linen(InNnx, 2),
    ],
    ids=["is_train", "an NNX class", "an NNX module", "to_linen"],
)
def test_a_models_running_mean_moves_to_that_of_its_inputs(make):
    run = train(model=make())
    assert_allclose(run.buffers.bn.mean, 3, atol=0.5)
    assert run.metrics.test_accuracy.iloc[-1] == 1
    assert_allclose(run.predict(IMAGES[:2]), run.predict(IMAGES[:4])[:2], atol=1e-6)


def test_an_nnx_class_from_the_config_starts_from_the_seed(outside):
    own = ("model._target_=my_parts.NnxNet", "data._target_=my_parts.stripes", "data.count=30")
    runs = [holdover.train(*SMALL, *own, f"seed={seed}", config_dir=outside) for seed in (0, 1)]
    assert (runs[0].params["unused"] != runs[1].params["unused"]).all()
    assert runs[0].buffers.calls == 6


def test_an_nnx_model_resumes_exactly_and_its_dropout_follows_the_key():
    whole, half = (train(f"epochs={epochs}", model=InNnx) for epochs in (2, 1))
    resumed = holdover.resume(half, "epochs=2", data=DATA, model=InNnx)
    jax.tree.map(np.testing.assert_array_equal, resumed.variables, whole.variables)

    @jax.jit
    def outputs(key):
        return whole.model.apply(whole.variables, IMAGES / 255, True, rngs={"dropout": key})

    one, again, other = (outputs(jax.random.key(seed)) for seed in (0, 0, 1))
    assert (one == again).all()
    assert (one != other).any()


def test_an_nnx_module_gets_the_rngs_that_its_call_asks_for():
    class Dropping(nnx.Module):
        def __init__(self):
            self.dropout = nnx.Dropout(0.5)

        def __call__(self, x, rngs=None):
            return self.dropout(x, rngs=rngs)

    model, ones = as_linen(Dropping), jnp.ones(64)
    one, other = (
        model.apply({}, ones, train=True, rngs={"dropout": jax.random.key(seed)}) for seed in (0, 1)
    )
    assert set(one.tolist()) == {0, 2}
    assert (one != other).any()
    assert (model.apply({}, ones) == 1).all()


def test_a_target_on_the_command_line_is_told_how_to_lose_the_built_in_options_keys():
    lion = "optimizer._target_=optax.lion"
    with pytest.raises(holdover.UserError, match=r"'eps'.*add '~optimizer'"):
        train(lion)
    assert train("~optimizer", lion, "epochs=1").config.optimizer == {
        "_target_": "optax.lion",
        "clip_norm": None,
    }


class Stuck(nn.Module):
    @nn.compact
    def __call__(self, x, learning=False):
        return nn.Dense(2)(nn.BatchNorm(not learning, name="bn")(x.reshape(len(x), -1)))


def test_a_model_whose_statistics_never_move_is_refused():
    with pytest.raises(holdover.UserError, match=r"statistics of bn never move.*`train`"):
        train(model=Stuck())
