"""The examples that extend an agent."""

import json
import re
import signal
from pathlib import Path

import forked
import jax
import numpy as np
import pytest

import holdover
from holdover.config import user_code
from holdover.config.compose import compose
from holdover.config.schema import validate
from holdover.rl.collector import Played
from holdover.rl.cycle import Trainer
from holdover.tasks import Context, State
from holdover.tasks.reinforce import SPEC

EXAMPLES = Path(__file__).parents[2] / "examples"
ON_A_LINE = ["env.id=my_envs:FaultyLine-v0", "agent.hidden=[32,32]", "agent.gamma=0.8", "epochs=2"]
ON_A_LINE += ["batch_size=64", "schedule.base_lr=0.003", "replay.capacity=1000"]
ON_A_LINE += ["rl={cycles_per_epoch:10,steps_per_cycle:40,updates_per_cycle:50,random_steps:200}"]
NAF = ["agent=naf", *ON_A_LINE, "replay.prioritized=true", "rl.overlap=true"]


@pytest.mark.parametrize(
    "name", ["naf", "residual_critic", "goal_sampler", "resets", "td3_bc", "rlpd", "rebrac", "pqn"]
)
def test_an_example_imports_public_names_only(name):
    text = (EXAMPLES / f"{name}.py").read_text()
    assert set(re.findall(r"(?:from|import) (holdover\S*)", text)) <= {
        "holdover",
        "holdover.layers",
        "holdover.tasks",
    }
    assert set(re.findall(r"\brl\.(\w+)", text)) <= set(holdover.rl.__all__)


@pytest.fixture(scope="module")
def naf(my_envs, tmp_path_factory):
    return holdover.train(*NAF, f"run_dir={tmp_path_factory.mktemp('naf')}", config_dir=EXAMPLES)


def test_the_algorithm_learns_with_hindsight_priorities_and_overlap(naf):
    assert naf.metrics.success_rate.iloc[-1] >= 0.9
    assert naf.metrics.lr.tolist() == pytest.approx([0.003] * 2)
    assert naf.buffers.count == pytest.approx(naf.metrics.env_steps.iloc[-1])
    assert len(np.unique(naf.replay.tree.levels["0"])) > 100


def test_the_algorithm_survives_a_kill_with_the_same_bits(naf, cli, outside, assert_same_run):
    fault = f"import os, sys; os.environ['FAULT'] = 'SIGKILL 600'; sys.path += [{str(outside)!r}]"
    code, said = forked.finished(
        "train", "--config-dir", EXAMPLES, *NAF, "run_dir=run", first=fault
    )
    assert code == -signal.SIGKILL, said
    assert holdover.load("run", trust=True).epoch == 1
    assert cli("resume", "run", "--trust").code == 0
    assert_same_run("run", naf.path)


def test_eval_inspect_and_bench_take_the_algorithm(naf, cli, monkeypatch):
    from holdover.machine.bench import measure

    assert "--trust" in cli("eval", naf.path).refusal()
    scores = json.loads(cli("eval", naf.path, "--trust", "--json").out)
    assert scores["return"] == naf.metrics["return"].iloc[-1]
    assert "hidden1.kernel" in cli("inspect", naf.path, "--trust").out
    monkeypatch.setattr(measure, "SECONDS", 0.005)
    monkeypatch.setattr(measure, "MAIN_MEMORY", 2**22)
    timed = cli("bench", "--config-dir", EXAMPLES, *NAF, "--json")
    assert json.loads(timed.out)["updates_per_call"] == 50


def test_the_residual_critic_learns(my_envs):
    small = ("agent.critic.width=16", "agent.critic.blocks=1")
    run = holdover.train("experiment=residual_critic", *ON_A_LINE, *small, config_dir=EXAMPLES)
    assert run.params["critic"]["q2"]["Dense_1"]["kernel"].shape == (16, 16)
    assert run.metrics.success_rate.iloc[-1] >= 0.9


def test_the_goal_sampler_draws_goals_from_the_next_few_steps(my_envs):
    settings = ["experiment=near_goals", *ON_A_LINE, "replay.her.within=3", "replay.k=1e9"]
    entries = compose([*settings, "batch_size=2000"], EXAMPLES)
    user_code.allow_imports_for(entries, EXAMPLES)
    task = SPEC.build(validate(SPEC.config, entries), Context()).task
    state = task.init(0)
    (episode,) = task.collector.collect(task.cycle.compiled.snapshot(state.model), Played(0, 0), 1)
    state = task.cycle.store(state, [episode])
    batch, draw = jax.device_get(jax.jit(task.cycle.sample)(state, jax.random.key(0)))
    outcomes = episode.observations[1:, 0].tolist()
    drawn = {
        (slot, outcomes.index(goal))
        for slot, goal in zip(draw.slots, batch.observation[:, 1], strict=True)
    }
    assert drawn == {(step, goal) for step in range(8) for goal in range(step, min(step + 3, 8))}


@pytest.mark.parametrize("ema", ["ema=null", "ema=0.01"])
def test_resets_renew_the_networks_and_keep_the_replay(ema, tiny):
    run = holdover.train(
        *tiny, ema, "callbacks=[{_target_:resets.reset,every:2,until:2}]", config_dir=EXAMPLES
    )
    before = holdover.load(run, checkpoint=1, trust=True)
    assert before.params["actor"]["output"]["bias"].all()
    assert not run.params["actor"]["output"]["bias"].any()
    learning, kernel = run.trainer.learning, run.params["critic"]["q1"]["output"]["kernel"]
    np.testing.assert_array_equal(learning.targets.critic.q1.output.kernel, kernel)
    assert (learning.step, run.replay.size, run.buffers.normalizer.count) == (24, 60, 60)
    (callback,) = compose(["experiment=reach_resets"], EXAMPLES)["callbacks"]
    assert callback == {"_target_": "resets.reset", "every": 4, "until": 8}


def test_dqn_learns_to_flip_bits_with_hindsight():
    short = ("env.kwargs.bits=8", "epochs=1", "agent.hidden=[64]", "batch_size=64")
    run = holdover.train("experiment=bit_flip", *short, config_dir=EXAMPLES)
    assert run.metrics.success_rate.iloc[-1] >= 0.9


def test_droq_has_dropout_and_layer_norm_in_its_critics_alone(tiny):
    small = ("agent.critic.hidden=[64]", "agent.critic.dropout=0.2", "epochs=1")
    run = holdover.train(*tiny, "experiment=droq", *small, config_dir=EXAMPLES)
    assert "norm0" in run.params["critic"]["q1"].keys() - run.params["actor"].keys()
    one, other = (
        run.model.apply(run.variables, np.ones(3), np.ones(1), method="q", rngs=jax.random.key(k))
        for k in (0, 1)
    )
    assert (one != other).all()


def test_td3_bc_learns_offline_from_another_runs_replay(naf):
    offline = ("rl.steps_per_cycle=0", "rl.random_steps=0", f"replay.preload={naf.path}")
    run = holdover.train(
        "experiment=td3_bc", *ON_A_LINE, *offline, "replay.her=future", config_dir=EXAMPLES
    )
    assert run.trainer.env_steps == 0
    assert run.metrics.success_rate.iloc[-1] >= 0.9


def test_the_noisy_wrapper_adds_noise_that_follows_from_the_seed(my_envs, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from noisy import NoisyObservation

    env = NoisyObservation(my_envs.Scripted(), std=0.5)
    starts = [env.reset(seed=seed)[0] for seed in (*range(1000), 0)]
    assert np.std(starts) == pytest.approx(0.5, rel=0.1)
    assert starts[0] == starts[-1]
    seen = NoisyObservation(my_envs.Line(), std=0.5).reset(seed=0)[0]
    assert seen["achieved_goal"] == 0 != seen["observation"]


def test_a_reset_takes_a_networks_statistics_with_its_weights(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from resets import reset

    def state_of(age):
        model = {"params": {"critic": age}, "batch_stats": {"critic": age, "normalizer": age}}
        return State(model, Trainer(holdover.rl.Learning(age, {}, {}), 0, 0, 0, 0))

    after = reset(state_of(9), {"epoch": 1}, lambda: state_of(0), every=1, until=1)
    assert after.model["batch_stats"] == {"critic": 0, "normalizer": 9}


def test_rlpd_draws_half_of_each_batch_from_the_recorded_steps_and_learns(naf):
    online = [*ON_A_LINE, f"replay.preload={naf.path}", "replay.her=future", "epochs=1"]
    online += ["agent.critics=3", "agent.policy_delay=2"]
    with pytest.raises(holdover.UserError, match="would overwrite the recorded"):
        holdover.train("experiment=rlpd", *online, config_dir=EXAMPLES)
    run = holdover.train("experiment=rlpd", *online, "replay.capacity=2000", config_dir=EXAMPLES)
    assert run.metrics.success_rate.iloc[-1] >= 0.9
    from rlpd import half_recorded

    numbers = half_recorded(holdover.rl.HeldSteps(100, 3, None), 2000, jax.random.key(0))
    assert (set(numbers[:1000].tolist()), set(numbers[1000:].tolist())) == (
        {0, 1, 2},
        set(range(3, 100)),
    )


def test_rebrac_learns_offline(naf):
    offline = ("rl.steps_per_cycle=0", "rl.random_steps=0", f"replay.preload={naf.path}")
    run = holdover.train(
        "experiment=rebrac", *ON_A_LINE, *offline, "replay.her=future", config_dir=EXAMPLES
    )
    assert run.metrics.success_rate.iloc[-1] >= 0.9


def test_pqn_learns_cartpole_from_rollouts_with_the_runs_random_actions():
    overrides = ["experiment=pqn", "epochs=3"]
    log = holdover.train(*overrides, config_dir=EXAMPLES).metrics
    assert log.train_return.iloc[0] < 100  # A random policy lasts about 22 steps.
    assert log["return"].iloc[-1] > 200
