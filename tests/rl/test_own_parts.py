"""A user's own algorithm, networks and goal sampler."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import holdover
from holdover import UserError, rl
from holdover.config.compose import compose
from holdover.config.objects import record_objects
from holdover.config.schema import validate
from holdover.runs.folder import RunFolder
from holdover.tasks import Context
from holdover.tasks.reinforce import SPEC, stored_mix

AGENTS = Path(rl.__file__).with_name("agents")
CLASSES = {"ddpg": "DDPG", "td3": "TD3", "sac": "SAC", "sac_auto": "SACAuto"}
CLASSES |= {"tqc": "TQC", "crossq": "CrossQ", "xqc": "XQC", "dqn": "DQN"}
LINE = ("env.id=Line-v0", "replay.her=future")
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def bare(tiny):
    """The tiny run, for an agent that is passed as an object."""
    return [setting for setting in tiny if not setting.startswith("agent.")]


@pytest.fixture
def built(bare, my_envs):
    def build(*overrides, **objects):
        entries = record_objects(SPEC.objects, compose([*bare, *overrides]), objects)
        return SPEC.build(validate(SPEC.config, entries), Context(objects)).task

    return build


@pytest.mark.parametrize("name", CLASSES)
def test_a_built_in_agents_file_imports_public_names_only(name):
    imports = re.findall(r"from (holdover\S*) import (.*)", (AGENTS / f"{name}.py").read_text())
    public = {"holdover": holdover.__all__, "holdover.rl": rl.__all__}
    public["holdover.layers"] = holdover.layers.__all__
    assert imports
    assert all(set(names.split(", ")) <= set(public[module]) for module, names in imports)


@pytest.mark.parametrize("name", CLASSES)
def test_a_copy_of_an_agents_file_trains_to_the_same_bits(name, tiny, my_envs, assert_same_run):
    shutil.copy(AGENTS / f"{name}.py", f"my_{name}.py")
    # TD3 also goes through the two wrappers.
    wrappers = [*LINE, "agent.imitate_for=9", "agent.value_floor=true"] * (name == "td3")
    settings = [*tiny, f"agent={name}", "epochs=1", *wrappers]
    settings += ["env.id=CartPole-v1"] * (name == "dqn")
    copy = holdover.train(*settings, f"agent._target_=my_{name}.{CLASSES[name]}")
    assert_same_run(holdover.train(*settings).path, copy.path)


def test_widths_activation_and_number_of_critics_are_keys(task_of):
    task = task_of("agent.critics=3", "agent.critic_hidden=[5,4]", "agent.activation=tanh")
    params = task.cycle.compiled.shapes.model["params"]
    assert set(params["critic"]) == {"q1", "q2", "q3"}
    assert params["critic"]["q3"]["hidden1"]["kernel"].shape == (5, 4)
    assert params["actor"]["output"]["kernel"].shape == (16, 2)
    ones = jax.tree.map(lambda x: np.ones(x.shape), params)
    values = task.cycle.driver.algorithm.model.apply(
        {"params": ones}, np.zeros(3), np.zeros(1), method="q"
    )
    np.testing.assert_allclose(values, 4 * np.tanh(5 * np.tanh(1) + 1) + 1, rtol=1e-5)


def test_own_networks_move_their_statistics_and_save_them(bare, outside, assert_same_run):
    own = ["agent=td3", "agent.normalize=false", "schedule.horizon=24"]
    own += [f"agent.{part}._target_=my_agents.Normed" for part in ("actor", "critic")]
    run = holdover.train(*bare, *own, config_dir=outside)
    # Each update adds 1 to the count of the network that it trains, and TD3 delays its actor.
    assert (run.buffers.critic.q1.passes, run.buffers.actor.passes) == (24, 12)
    seen = np.hstack([run.replay.rows.observation, run.replay.rows.action])
    np.testing.assert_allclose(run.buffers.critic.q2.bn.mean, seen.mean(0), atol=seen.std(0).max())
    assert abs(run.buffers.critic.q2.bn.mean).min() > 0
    assert run.evaluate()["return"] == run.metrics["return"].iloc[-1]
    half = holdover.train(*bare, *own, "epochs=1", config_dir=outside)
    assert_same_run(holdover.resume(half, "epochs=2", trust=True).path, run.path)


class Dropping(nn.Module):
    outputs: int
    inner: nn.Module = None

    @nn.compact
    def __call__(self, observation, action, deterministic):
        ones = 1 + 0 * (self.inner or nn.Dense(1))(observation)
        return nn.Dropout(0.5, deterministic=deterministic)(ones)


def test_dropout_is_on_in_a_networks_own_loss_alone_and_critics_share_nothing(built, collected):
    def loss(nets, batch, key):
        live, target = (each.q(batch.observation, batch.action) for each in (nets, nets.target))
        extras = {"dropped": live == 0, "target_dropped": target == 0, "alike": live[0] == live[1]}
        return live.sum(0), extras

    agent = rl.td3(hidden=[], critic=Dropping(1, inner=nn.Dense(1)), critic_loss=loss)
    task = built("batch_size=2000", agent=agent)
    state = collected(task)
    one, other = state.model["params"]["critic"].values()
    assert (one["inner"]["kernel"] != other["inner"]["kernel"]).all()

    @jax.jit
    def logs(state):
        batch, _ = task.cycle.sample(state, KEY)
        return task.cycle.driver.update(state.model, state.trainer.learning, batch, KEY)[2]

    means = {name: float(total) for name, (total, _) in logs(state).items()}
    assert [means["dropped"], means["alike"]] == pytest.approx([0.5, 0.5], abs=0.05)
    assert means["target_dropped"] == 0


class NnxCritic(nnx.Module):
    def __init__(self, outputs, rngs):
        self.bn, self.out = nnx.BatchNorm(4, rngs=rngs), nnx.Linear(4, outputs, rngs=rngs)

    def __call__(self, observation, action):
        return self.out(self.bn(jnp.hstack([observation, action])))


def test_nnx_is_imported_only_for_a_network_that_may_need_it():
    code = """
import functools, sys, gymnasium, jax, optax
import holdover.tasks.reinforce
from holdover import rl
box = gymnasium.spaces.Box(-1, 1, (1,))
spaces, idle = rl.Spaces.of(box, box), rl.Optimizer(optax.identity(), lambda _: 0, 1)
for actor in None, functools.partial(rl.MLP, (4,)):
    agent = rl.TD3(actor=actor, spaces=spaces, optimizer=idle)
    jax.eval_shape(lambda: agent.init(jax.random.key(0), spaces))
    print("flax.nnx" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"True"]


def test_an_nnx_class_is_a_critic_too(built):
    shapes = built(agent=rl.td3(hidden=[], critic=NnxCritic)).cycle.compiled.shapes.model
    assert shapes["batch_stats"]["critic"]["q2"]["bn"]["mean"].shape == (4,)


class Frozen(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, observation, mode=False):
        return nn.Dense(self.outputs)(nn.BatchNorm(use_running_average=not mode)(observation))


class Weights(NamedTuple):
    gain: jax.Array


@dataclass
class Linear:
    """The least that an algorithm can be: it has no optimiser, and cannot be hashed."""

    fault: str = ""

    def init(self, key, spaces):
        gain = jnp.zeros((spaces.observation_size, spaces.action_size))
        state = {"rng": key} if self.fault == "key" else ()
        return {"weights" if self.fault == "init" else "params": Weights(gain)}, state

    def act(self, variables, observation, key):
        action = jnp.tanh(observation @ variables["params"].gain)
        return action[0] if self.fault == "act" else action

    def update(self, variables, state, batch, key):
        errors = batch.reward.mean() if self.fault == "update" else batch.reward
        logs = {"seen": batch.reward, "rare": (jnp.float32(6), 2)}
        return {"params": Weights(variables["params"].gain + 0.01)}, state, logs, errors


def test_the_least_algorithm_trains_acts_and_resumes(bare, caplog, assert_same_run):
    run = holdover.train(*bare, agent=Linear())
    assert "optimizer and schedule have no effect" in caplog.text
    assert "lr" not in run.metrics
    assert (run.metrics.step.tolist(), run.metrics.rare.tolist()) == ([12, 24], [3, 3])
    np.testing.assert_allclose(run.act(np.ones((2, 3))), 2 * np.tanh([[0.72], [0.72]]), rtol=1e-5)
    with pytest.raises(UserError, match="pass it again"):
        holdover.load(run).act(np.ones(3))
    half = holdover.train(*bare, "epochs=1", agent=Linear())
    assert_same_run(holdover.resume(half, "epochs=2", agent=Linear()).path, run.path)


@pytest.mark.parametrize(
    ("objects", "overrides", "message"),
    [
        ({"agent": Linear}, (), "an object with the methods init, act and update"),
        ({"agent": Linear("init")}, (), "init must return"),
        ({"agent": Linear("key")}, (), "cannot hold `rng`"),
        ({"agent": Linear("act")}, (), r"one action of shape \(1,\)"),
        ({"agent": Linear("update")}, (), "one error a sample"),
        ({"agent": Linear()}, ("precision=bf16",), "attribute `dtype = None`"),
        ({"agent": rl.td3(actor=nn.Dense(5))}, (), r"shape \(batch, outputs\)"),
        ({"agent": rl.td3(actor=len)}, (), r"agent\.actor"),
        ({"agent": rl.td3(actor="wide")}, (), r"agent\.actor: expected a Flax module"),
        ({"agent": rl.td3(hidden=[], actor=Frozen)}, (), "never move"),
        ({"agent": rl.td3(actor=Frozen)}, ("precision=bf16",), "a field `dtype`"),
        ({"her": lambda steps, key: steps.later}, LINE[:1], "goals of shape"),
        (
            {"her": lambda steps, key: steps.desired},
            (LINE[0], "agent.value_floor=true"),
            r"\(goals, offsets\)",
        ),
        ({}, ("agent._target_=builtins.complex",), r"agent\.hidden.*: .* '~agent\.hidden'"),
        ({}, ("agent._target_=builtins.complex",), r"agent\.gamma.*: .* '~agent\.gamma'"),
        ({}, ("agent.critic._target_=flax.linen.Dense", "agent.critic_hidden=[4]"), "no effect"),
        ({}, ("eval.episodes=1e9",), r"eval\.episodes: must be less than or equal to 100000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_part_is_refused_before_training(objects, overrides, message, built):
    with pytest.raises(UserError, match=message):
        built(*overrides, **objects)


@pytest.mark.parametrize("name", ["train_return", "test_return", "fresh_success_rate_low"])
def test_an_extra_may_not_replace_a_figure_of_the_episodes(name, built):
    def loss(nets, batch, key):
        return nets.q(batch.observation, batch.action)[0], {name: batch.reward}

    with pytest.raises(UserError, match=f"`{name}`, which is taken"):
        built(agent=rl.ddpg(hidden=[], critic_loss=loss))


def test_an_own_goal_sampler_sets_the_goals_and_their_rewards(built, collected):
    def shifted(steps, key, by):
        return steps.others(key).desired * 0 + steps.achieved(99) + by

    task = built(LINE[0], "replay.k=1e9", her=partial(shifted, by=5))
    state = collected(task)
    batch, draw = jax.device_get(jax.jit(task.cycle.sample)(state, KEY))
    rows = jax.device_get(state.replay.rows)
    last = rows.next_observation[draw.slots + rows.later[draw.slots], 0]
    np.testing.assert_allclose(batch.observation[:, 1], last + 5)
    assert (batch.reward == -1).all()


def test_a_goal_sampler_is_named_on_the_command_line(built):
    task = built(*LINE, "replay.her._target_=holdover.rl.hindsight.relabelling.final")
    assert task.cycle.buffer.hindsight.sampler.__name__ == "final"
    with pytest.raises(UserError, match=r"replay\.her: 'futur' is not an option; did you mean"):
        built("replay.her=futur")


def test_an_algorithm_from_python_explores_as_the_config_says(built):
    task = built("agent.action_noise=0.3", agent=Linear())
    assert task.collector.action_noise == 0.3


def test_a_metric_gets_each_test_episodes_return_and_success(tiny):
    metrics = {
        "total": (lambda returns, _: returns.sum(), True),
        "unknown": (lambda _, successes: np.isnan(successes).sum(), False),
    }
    run = holdover.train(*tiny, "best_by=total", metrics=metrics)
    np.testing.assert_allclose(run.metrics.val_total, 2 * run.metrics["return"])
    assert run.metrics.val_unknown.tolist() == [2, 2]
    assert run.evaluate()["val_total"] == run.metrics.val_total.iloc[-1]


def test_a_run_acts_without_the_loss_that_it_was_given(bare):
    def loss(nets, batch, key):
        return nets.q(batch.observation, batch.action).sum(0), {}

    agent = rl.ddpg(hidden=[], normalize=False, target_clip=(-np.inf, 0), critic_loss=loss)
    run = holdover.load(holdover.train(*bare, "epochs=1", agent=agent))
    assert run.config.agent.target_clip == [-np.inf, 0]
    layer = run.params["actor"]["output"]
    expected = 2 * np.tanh(layer["kernel"].sum(0) + layer["bias"])
    np.testing.assert_allclose(run.act(np.ones(3)), expected, atol=1e-6)
    with pytest.raises(UserError, match="pass it again"):
        holdover.resume(run, "epochs=2")


def test_the_replay_must_fit_the_devices_memory(bare, monkeypatch):
    memory = {"bytes_limit": 10**9}
    gpu = SimpleNamespace(platform="gpu", device_kind="small", memory_stats=lambda: memory)
    monkeypatch.setattr("holdover.machine.devices.siblings", lambda: [gpu])
    # A row holds 2 * 3 + 1 + 1 floats, 2 integers and 2 flags, which makes 42 bytes.
    with pytest.raises(UserError, match=r"replay\.capacity: .* 4\.2 GB, .* \(small\) has 1\.0 GB"):
        holdover.train(*bare, "replay.capacity=1e8")


def test_td_errors_that_are_nan_end_a_run_with_priorities(bare):
    class Broken(Linear):
        def update(self, *arguments):
            *others, errors = super().update(*arguments)
            return *others, errors * jnp.nan

    with pytest.raises(holdover.RunError, match="a TD error is not finite"):
        holdover.train(*bare, "replay.prioritized=true", agent=Broken())


@pytest.mark.parametrize("name", ["ddpg", "td3", "sac", "sac_auto", "tqc"])
def test_an_agent_runs_the_target_and_the_losses_of_its_own_file(name, built, monkeypatch):
    kind = getattr(rl, CLASSES[name])
    monkeypatch.setattr(kind, "next_value", lambda *_: 1 / 0)
    with pytest.raises(UserError, match="ZeroDivisionError"):
        built(f"agent={name}", "agent.hidden=[3]")
    assert type(getattr(rl, name)()) is kind
    assert {kind.actor_loss.__module__, kind.critic_loss.__module__} == {kind.__module__}


@dataclass(frozen=True, kw_only=True)
class SmoothedSAC(rl.SAC, rl.TD3):
    def next_value(self, target, observation, action, log_prob, key):
        value = rl.TD3.next_value(self, target, observation, action, log_prob, key)
        return value - target.alpha * log_prob


def test_a_run_that_was_stored_as_a_mix_acts_and_resumes_as_that_mix(bare, assert_same_run):
    agent, settings = SmoothedSAC(hidden=[4], policy_delay=1), [*bare, "schedule.horizon=24"]
    whole = holdover.train(*settings, agent=agent)
    half = RunFolder(holdover.train(*settings, "epochs=1", agent=agent).path)
    record = {"given": "Agent", "hidden": [4], "critics": 2, "stochastic": True, "alpha": 0.2}
    record |= {"target_noise": 0.2, "action_noise": 0.0, "captured": {"name": "sac"}}
    record |= {"critic_loss": "squared_td_error", "actor_loss": "soft_policy_loss"}
    half.write_config(half.config() | {"agent": record})
    resumed = holdover.resume(half.path, "epochs=2")
    assert_same_run(resumed.path, whole.path)
    assert resumed.act(np.ones(3)) == whole.act(np.ones(3))


def test_a_stored_mix_takes_the_users_code_from_the_agent_that_is_passed():
    def huber(nets, batch, key): ...

    record = {"given": "Agent", "target_noise": 0.1, "stochastic": True, "captured": {}}
    record |= {"critic_loss": "huber", "actor_loss": "soft_policy_loss"}
    assert stored_mix.restore(record, {}, only_to_act=True).stochastic
    subclass = record | {"critic_loss": "squared_td_error", "captured": {"scale": 2.0}}
    for each in record, subclass:
        with pytest.raises(UserError, match="pass it again"):
            stored_mix.restore(each, {})
    mix = stored_mix.restore(record, {"agent": rl.sac(critic_loss=huber)})
    assert (mix.critic_loss, mix.target_noise) == (huber, 0.1)


def test_networks_that_no_machine_can_hold_are_refused_from_their_shapes(bare, cli):
    assert "GB" in cli("train", *bare, "agent.hidden=[1000000,1000000]").refusal()
