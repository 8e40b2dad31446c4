"""`precision` on devices with and without bfloat16 instructions."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest
from PIL import Image

import holdover
from holdover import tasks
from holdover.api.bench import bench
from holdover.api.precision import faster_precision
from holdover.api.setup import resolved
from holdover.api.training import Recorded, with_task
from holdover.config.compose import compose
from holdover.core.jaxprs import has_half_precision
from holdover.core.task import Workload
from holdover.machine.bench.measure import speedup
from holdover.machine.devices import has_bf16, warn_if_slower


@pytest.fixture
def cpu_with(monkeypatch):
    def pretend(flags):
        monkeypatch.setattr("holdover.machine.devices.cpu_fact", lambda *names: flags)
        return SimpleNamespace(platform="cpu")

    return pretend


@pytest.fixture
def timings(cpu_with, monkeypatch, tmp_path):
    """A CPU with bf16 and an empty cache, on which each timing gives the next of these gains."""
    gains = []
    cpu_with("avx512_bf16")
    monkeypatch.setenv("HOLDOVER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("holdover.api.precision.speedup", lambda work, over: gains.pop(0))
    return gains


@pytest.fixture
def pixels(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "examples")
    return "experiment=cartpole", "env._target_=catch.Catch"


def auto(*overrides, **objects):
    entries = compose([*overrides, "precision=auto", "device=cpu"])
    return resolved(Recorded.of(entries, objects).config, objects)["precision"]


class Layer(nn.Module):
    outputs: int = 10

    @nn.compact
    def __call__(self, x, train=False):
        return nn.Dense(self.outputs, dtype=getattr(self, "dtype", None))(x.reshape(len(x), -1))


class TypedLayer(Layer):
    dtype: str = "float32"


def test_which_devices_have_bf16(cpu_with):
    flags = ("avx2 avx512f", "avx2 avx512_bf16", "amx_bf16", "asimd bf16", "")
    assert [has_bf16(cpu_with(each)) for each in flags] == [False, True, True, True, False]
    cards = [SimpleNamespace(platform="gpu", compute_capability=c) for c in ("7.5", "8.0", "12.0")]
    assert [has_bf16(card) for card in cards] == [False, True, True]


def test_auto_is_fp32_on_a_cpu_without_the_instructions(tiny, timings, cpu_with, caplog):
    cpu_with("avx2 avx512f")
    assert auto(*tiny, "agent.hidden=[64]") == auto("experiment=digits") == "fp32"
    assert not caplog.text


@pytest.mark.parametrize(("flags", "warns"), [("avx2", True), ("avx512_bf16", False)])
def test_bf16_warns_where_it_is_slower(flags, warns, cpu_with, caplog):
    warn_if_slower("bf16", cpu_with(flags))
    assert ("will be slower" in caplog.text) == warns


def test_a_run_records_what_auto_became_and_keeps_it_on_another_cpu(tiny, cpu_with, caplog):
    cpu_with("avx512_bf16")
    run = holdover.train(*tiny, "agent.hidden=[64]", "epochs=1", "precision=auto", "device=cpu")
    assert run.config.precision == "bf16"
    cpu_with("avx2")
    assert holdover.resume(run.path, "epochs=2").config.precision == "bf16"
    assert caplog.text.count("will be slower") == 1


@pytest.mark.parametrize(("gain", "precision"), [(0.7, "fp32"), (1.0, "fp32"), (1.3, "bf16")])
def test_auto_takes_the_precision_that_was_timed_as_faster(gain, precision, timings):
    timings.append(gain)
    assert auto("experiment=digits", model=TypedLayer()) == precision


def test_one_timing_serves_every_seed_and_rate_but_no_other_shape(timings):
    timings += [1.3, 0.7]
    assert auto("experiment=digits", model=TypedLayer()) == "bf16"
    assert auto("experiment=digits", "seed=1", "schedule.base_lr=0.5", model=TypedLayer()) == "bf16"
    assert auto("experiment=digits", "batch_size=7", model=TypedLayer()) == "fp32"


def test_auto_times_the_bf16_step_against_the_fp32_one(timings, monkeypatch):
    def speedup(work, over):
        traces = [each.step.trace(*each.arguments).jaxpr for each in (work, over)]
        assert list(map(has_half_precision, traces)) == [True, False]
        return 2.0

    monkeypatch.setattr("holdover.api.precision.speedup", speedup)
    assert auto("experiment=digits", model=TypedLayer()) == "bf16"


def test_a_speedup_is_the_median_ratio_of_calls_that_take_turns(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(
        "holdover.machine.bench.measure.time", SimpleNamespace(perf_counter=lambda: clock.now)
    )

    def taking(*seconds):
        def step(calls):
            clock.now += seconds[calls]
            return (calls + 1,)

        return Workload(step, (0,))

    # Each first call compiles. Then the machine slows down for both, and once for one alone.
    assert speedup(taking(50, 2, 2, 4, 4, 40), over=taking(9, 3, 3, 6, 6, 6)) == 1.5


@pytest.mark.parametrize(
    ("widths", "precision"),
    [("hidden=[16]", "fp32"), ("hidden=[64,64]", "bf16"), ("critic_hidden=[256]", "bf16")],
)
def test_an_agents_own_widths_settle_auto_without_a_timing(widths, precision, tiny, timings):
    assert auto(*tiny, f"agent.{widths}") == precision


@pytest.mark.parametrize(
    ("agent", "width", "gain", "precision"),
    [("dqn", 16, 1.3, "bf16"), ("dqn", 256, 0.9, "fp32"), ("ppo", 256, 0.9, "fp32")],
)
def test_an_agent_that_sees_images_is_timed_whatever_its_width(
    agent, width, gain, precision, pixels, timings
):
    timings.append(gain)
    assert auto(*pixels, f"agent={agent}", f"agent.hidden=[{width}]") == precision


def test_a_timing_holds_no_full_replay_of_images(pixels, timings, monkeypatch):
    def speedup(work, over):
        rows = [len(x) for x in jax.tree.leaves((work.arguments, over.arguments)) if jnp.ndim(x)]
        assert 27_000 <= max(rows) < 100_000
        return 2.0

    monkeypatch.setattr("holdover.api.precision.speedup", speedup)
    entries = compose([*pixels, "agent=dqn", "replay.capacity=200000", "precision=auto"])
    config = resolved(entries | {"device": "cpu"}, {})
    assert (config["precision"], config["replay"]["capacity"]) == ("bf16", 200_000)


def test_a_users_task_may_spare_auto_its_timing(timings):
    spec = replace(holding(jnp.eye(4)), faster_precision=lambda config, context: "bf16")
    assert auto_for(spec) == "bf16"


def test_a_users_algorithm_is_timed_unless_it_is_narrow(tiny, timings):
    own = *tiny, "agent._target_=holdover.rl.TD3"
    assert auto(*own, "agent.hidden=[16]") == "fp32"
    timings.append(0.8)
    assert auto(*own, "agent.hidden=[64]") == "fp32"
    assert not timings


def test_a_recipe_with_auto_serves_an_algorithm_that_has_no_dtype(timings, root, monkeypatch):
    monkeypatch.syspath_prepend(root / "examples")
    overrides = ["experiment=mujoco", "env.id=Pendulum-v1", "agent=naf", "~agent.critic_hidden"]
    assert (
        resolved(compose([*overrides, "device=cpu"], root / "examples"), {})["precision"] == "fp32"
    )


class Holding(tasks.Task):
    """It starts from the caller's own array, and multiplies `rows` rows by it."""

    def __init__(self, weights, rows, dtype):
        self.weights, self.rows = weights, jnp.ones((rows, 4), dtype)

    def init(self, seed):
        return tasks.State({"params": {"w": self.weights}}, {})

    def advance(self, state, clock):
        weights = state.model["params"]["w"]
        change = (self.rows @ weights.astype(self.rows.dtype)).sum(0)
        return state.replace(model={"params": {"w": weights - change}}), None

    def evaluate(self, model, *, final):
        return {}


def holding(weights):
    def build(config, context):
        task = Holding(weights, 1 + config.seed, config.dtype)
        return tasks.Setup(task, config.with_lengths(1))

    return tasks.TaskSpec(build=build, metrics=(tasks.Metric("val_loss", False),))


def auto_for(spec, *overrides):
    objects, overrides = {"task": spec}, [*overrides, "precision=auto", "device=cpu"]
    entries = Recorded.of(compose(with_task(overrides, objects)), objects).config
    return resolved(entries, objects)["precision"]


def test_seeds_whose_batches_differ_in_shape_share_one_timing(timings):
    timings += [1.3, 0.7]
    assert {auto_for(holding(jnp.eye(4)), f"seed={seed}") for seed in (0, 1)} == {"bf16"}


def test_the_timing_leaves_the_users_arrays_alone(timings, monkeypatch):
    def one_call_each(work, over):
        for each in work, over:
            each.step(*each.arguments)
        return 1.3

    monkeypatch.setattr("holdover.api.precision.speedup", one_call_each)
    assert auto_for(holding(weights := jnp.eye(4))) == "bf16"
    assert weights.sum() == 4


def test_on_a_gpu_auto_takes_bf16_if_the_task_can_be_built_in_it():
    card = SimpleNamespace(platform="gpu", compute_capability="9.0")

    def without_dtype(precision):
        raise holdover.UserError("give your module a field `dtype`")

    setup = SimpleNamespace(task=Holding(None, 1, "bfloat16"))
    assert faster_precision(card, lambda: None, lambda precision: setup) == "bf16"
    assert faster_precision(card, lambda: None, without_dtype) == "fp32"


def test_an_agent_with_a_network_of_the_users_is_timed(tiny, timings):
    timings.append(0.8)
    assert auto(*tiny, agent=holdover.rl.td3(actor=TypedLayer)) == "fp32"
    assert not timings


def test_auto_is_fp32_for_a_module_without_a_dtype(tiny, timings):
    assert auto("experiment=digits", model=Layer()) == "fp32"
    assert auto(*tiny, agent=holdover.rl.td3(actor=Layer)) == "fp32"


def test_auto_hides_no_mistake(timings):
    with pytest.raises(holdover.UserError, match="nowhere"):
        auto("experiment=images", "data.path=nowhere")


def test_a_task_that_auto_has_tried_gives_its_warnings_once(timings, caplog, tmp_path):
    timings.append(1.3)
    tmp_path = tmp_path / "photos"
    for label, shade in product("ab", range(10)):
        (tmp_path / label).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (shade * 20, ord(label), 0)).save(
            tmp_path / label / f"{shade}.png"
        )
    (tmp_path / "a" / "notes.pdf").touch()
    assert auto("experiment=images", f"data.path={tmp_path}", "model=gru", "batch_size=4") == "bf16"
    assert caplog.text.count(".pdf") == 1


def test_bench_takes_auto(tiny, cpu_with, monkeypatch):
    cpu_with("avx512_bf16")
    asked = []
    monkeypatch.setattr("holdover.api.bench.measure", lambda _, dtype, devices: asked.append(dtype))
    bench([*tiny, "agent.hidden=[64]", "precision=auto", "device=cpu"], None)
    assert asked == ["bfloat16"]


def test_bench_warns_too(tiny, cpu_with, monkeypatch, caplog):
    cpu_with("avx2")
    monkeypatch.setattr("holdover.api.bench.measure", lambda _, dtype, devices: None)
    bench([*tiny, "precision=bf16", "device=cpu"], None)
    assert "will be slower" in caplog.text


def test_a_sweep_whose_jobs_run_elsewhere_leaves_auto_to_them(tiny):
    assert resolved(compose([*tiny, "precision=auto"]), {}, device="cpu")["precision"] == "auto"
