"""A diffusion model of vectors, with conditions, and with parts of the user's own."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import holdover
from holdover import diffusion
from holdover.tasks.diffuse.data import _table
from holdover.tasks.diffuse.sampling import Drawing
from holdover.tasks.vision.feed import Feed

POINTS = ["experiment=diffusion_points", "model.width=32", "model.depth=1", "batch_size=128"]
POINTS += ["sample.steps=8", "schedule.base_lr=0.01"]
BRIEFLY = [*POINTS, "epochs=1"]
RNG = np.random.default_rng(0)
CLOUD = RNG.normal(size=(200, 2))


def quarter_circle(t):
    return np.cos(np.pi / 2 * t), np.sin(np.pi / 2 * t)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The first column follows its condition, the second is far too large for float32 alone."""
    rng = np.random.default_rng(0)
    told = rng.uniform(0, 50, (2000, 1))
    columns = -1e-3 * told[:, 0], 1e7 + rng.normal(size=2000), np.full(2000, 7)
    settings = "epochs=30", "diffusion.conditional=true", f"run_dir={tmp_path_factory.mktemp('r')}"
    data = np.column_stack(columns), told
    return holdover.train(*POINTS, *settings, data=data, noise=quarter_circle)


def test_vectors_come_back_in_their_own_units_unclipped(run):
    samples = run.sample(2000, steps=50)
    assert_allclose(run.buffers.points.mean, [-0.025, 1e7, 7], rtol=0.05)
    assert (samples[:, 1].mean() - 1e7, samples[:, 1].std()) == pytest.approx((0, 1), abs=0.2)
    assert abs(samples[:, 1] - 1e7).max() > 2.5
    assert (samples[:, 2] == 7).all()
    assert samples[:, 0].std() == pytest.approx(0.05 / 12**0.5, rel=0.25)


def test_samples_follow_a_vector_that_they_are_conditioned_on(run):
    samples = run.sample(200, condition=[[10], [40]])[:, 0]
    assert (samples[::2].mean(), samples[1::2].mean()) == pytest.approx((-0.01, -0.04), abs=0.003)
    assert_array_equal(run.sample(1, condition="10")[0, 0], samples[0])


def test_a_run_samples_without_its_schedules_function(run, cli):
    assert_allclose(run.buffers.noise.sigma[2048], 0.5**0.5)
    assert cli("sample", run.path, "--out", "set/", "--count", 3, "--condition", 25).code == 0
    assert_array_equal(np.loadtxt("set/samples.csv", delimiter=","), run.sample(3, condition=[25]))
    assert cli("sample", run.path, "--out", "a.png", "--count", 1000).code == 0
    pictures = np.asarray(Image.open("a.png")), run.sample_grid(10)
    many, few = ((picture[..., 0] > picture[..., 1]).sum() for picture in pictures)  # red pixels
    assert many > 10 * few > 0


def test_the_kernel_distance_tells_good_sampling_from_bad(run):
    good, bad = (run.evaluate(f"sample.steps={n}")["kernel_distance"] for n in (8, 1))
    assert good == run.metrics.test_kernel_distance.iloc[-1]
    assert bad > 50 > 5 * abs(good)


def test_samples_are_scored_on_conditions_that_training_never_saw(run, monkeypatch):
    told = []

    def batches(self, variables, count, conditions, *rest, batches=Drawing.batches):
        told.append(set(conditions[:, 0]))
        return batches(self, variables, count, conditions, *rest)

    monkeypatch.setattr(Drawing, "batches", batches)
    sizes = [run.evaluate(f"eval.split={name}")["vectors"] for name in ("val", "test")]
    assert [len(each) for each in told] == sizes
    assert not told[0] & told[1]


def test_a_sampler_of_ones_own_has_the_built_in_ones_arguments(run):
    @diffusion.sampler(steps=3)
    def copy_of_euler(path, x):
        for now, then in path:
            x = then.mix(*path.estimate(x, now))
        return x

    how = {"steps": 5, "condition": [3], "guidance": 2}
    assert_array_equal(*(run.sample(4, sampler=s, **how) for s in (copy_of_euler, "euler")))


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ({"label": 1}, "has no classes"),
        ({"condition": [[1, 2]]}, r"must have the shape \(1,\)"),
        ({"condition": [np.nan]}, "finite numbers"),
        ({"condition": "absent.npy"}, "cannot read"),
        ({"guidance": 2}, "condition: give one"),
        ({"init_image": np.ones((8, 8))}, "draws vectors"),
        ({"sampler": lambda path, x: x}, "put @holdover.diffusion.sampler"),
    ],
)
def test_a_wrong_argument_costs_one_line(how, said, run):
    with pytest.raises(holdover.UserError, match=said):
        run.sample(1, **how)


class Constant(nn.Module):
    @nn.compact
    def __call__(self, noisy, t):
        return 0 * self.param("idle", nn.initializers.zeros, ()) * noisy + t[:, None]


def test_each_part_of_the_loss_can_be_ones_own():
    """At t = 1/4 of the flow, this prediction is the noise, the output 1/4 and the weight 6."""

    def loss(denoiser, batch, key):
        off = abs(batch.target - batch.noise).max(1)
        return denoiser(batch.noisy, batch.level.t)[:, 0], {"off": off}

    parts = {
        "prediction": lambda alpha, sigma: (alpha - 0.75, 1),
        "times": lambda process, key, count: jnp.full(count, 0.25),
        "weight": lambda level: 8 * level.alpha,
    }
    run = holdover.train(POINTS[0], "epochs=1", data=CLOUD, model=Constant(), loss=loss, **parts)
    assert (run.metrics.train_loss[0], run.metrics.off[0]) == (0.25 * 6, 0)


def test_a_run_with_edm_resumes_exactly(monkeypatch, assert_same_run):
    np.save("cloud.npy", CLOUD)
    settings = *POINTS, "epochs=2", "noise=edm", "data.path=cloud.npy", "sample.sampler=heun"
    unbroken = holdover.train(*settings)

    def interrupted(feed, step, rows=Feed.rows):
        if step == 1:
            os.kill(os.getpid(), signal.SIGINT)
        return rows(feed, step)

    with monkeypatch.context() as patch:
        patch.setattr(Feed, "rows", interrupted)
        with pytest.raises(KeyboardInterrupt):
            holdover.train(*settings, "run_dir=stopped")
    assert_same_run(holdover.resume("stopped").path, unbroken.path)
    assert unbroken.model.prediction.sigma_data == 1
    assert unbroken.config.diffusion.prediction is None  # It would lengthen compare's labels.


TINY_DIT = ["experiment=diffusion_digits", "model=dit", "model.width=16", "model.depth=1"]
TINY_DIT += ["noise=flow", "sample.steps=4", "schedule.base_lr=0.02", "eval.every=100"]


def test_a_transformer_follows_the_image_that_it_is_conditioned_on():
    told = np.uint8(RNG.integers(0, 2, (400, 3, 5)) * 255)
    run = holdover.train(*TINY_DIT, "epochs=30", data=(255 - told, told))
    wanted = np.eye(3, 5)
    assert abs(run.sample(8, condition=wanted)[..., 0] - (1 - wanted)).mean() < 0.1
    Image.fromarray(np.uint8(255 * wanted)).save("told.png")
    assert_array_equal(run.sample(2, condition="told.png"), run.sample(2, condition=wanted))


def test_a_condition_can_be_made_of_each_sample():
    def first_column(samples, labels):
        return labels + 2 * samples[:, :1]

    run = holdover.train(*BRIEFLY, data=(CLOUD, np.full(200, 9.5)), condition=first_column)
    assert_allclose((run.buffers.conditions.mean, run.buffers.conditions.std), [[9.5], [2]], 1e-5)


def test_one_hot_classes_a_dataclass_as_schedule_and_a_sampler_in_numpy():
    @dataclass
    class Line:
        slope: float

        def __call__(self, t):
            return 1 - t, self.slope * t

    @diffusion.sampler(steps=2)
    def in_numpy(path, x):
        return np.asarray(path.estimate(x, path.levels[0])[0])

    data, parts = (CLOUD, np.eye(4)[np.arange(200) % 4]), {"noise": Line(2), "sampler": in_numpy}
    run = holdover.train(*BRIEFLY, "diffusion.conditional=true", data=data, **parts)
    assert (run.classes, run.buffers.noise.sigma[-1]) == (tuple("0123"), 2)
    assert run.sample(3, label=2).shape == (3, 2)
    with pytest.raises(holdover.UserError, match="draws vectors"):
        _ = run.image_shape


@diffusion.sampler(steps=2)
def only_for_tables(path, x):
    if not path.process.is_discrete:
        raise holdover.UserError("this sampler needs a table")
    return x


@pytest.mark.parametrize(
    ("settings", "objects", "said"),
    [
        ("", {"noise": lambda t: (t, 1.1 - t)}, "ratio rises"),
        ("", {"sampler": only_for_tables}, "this sampler needs a table"),
        ("", {"loss": lambda denoiser, batch, key: 1.0}, "one value a sample"),
        ("", {"loss": lambda f, batch, key: f(batch.noisy, batch.level.t, h=1)}, "passes it h"),
        ("", {"condition": lambda x, labels: x[:, 0]}, r"\(batch, size\)"),
        ("", {"data": np.where(CLOUD > 2, np.nan, CLOUD)}, "is not finite"),
        ("diffusion.conditional=true", {}, "a condition for each"),
        ("augment.flip=true", {}, "it would change vectors"),
        ("data.size=8", {}, "no effect on vectors"),
    ],
)
def test_a_mistake_costs_one_line_before_anything_trains(settings, objects, said):
    with pytest.raises(holdover.UserError, match=said):
        holdover.train(*BRIEFLY, *settings.split(), **{"data": CLOUD} | objects)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "columns", "wanted"),
    [
        ("1,2.5\n3,4\n", None, [[1, 2.5], [3, 4]]),
        (",x,y,kind\n0,1,2.5,a\n1,3,4,b\n", None, [[1, 2.5], [3, 4]]),
        ("x;y;z\n1;2,5;0\n3;4;0\n", ("y", "x"), [[2.5, 1], [4, 3]]),
        ("x,y\n1,2\n3,\n", None, "line 3: it has no y"),
        ("1,2\n3,oops\n", None, "line 2"),
        ("x,y\n1,2\n", ("z",), "there is no z"),
        ("x,y\n", None, "no column of numbers"),
    ],
)
def test_a_table_gives_its_vectors_or_one_line(text, columns, wanted):
    Path("table.csv").write_text(text)
    if isinstance(wanted, str):
        with pytest.raises(holdover.UserError, match=wanted):
            _table(Path("table.csv"), columns)
    else:
        assert _table(Path("table.csv"), columns).tolist() == wanted
