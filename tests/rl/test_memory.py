"""A recurrent state: unrolled over windows in training, and carried along in acting."""

import gymnasium as gym
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete

import holdover
from holdover import UserError, rl
from holdover.rl.cycle import Cycle
from holdover.rl.driver import Driver, View
from holdover.rl.envs.environments import Episode


class Cue(gym.Env):
    """The first observation shows a side, and the fourth action is paid for naming it."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.steps = self.np_random.integers(2), 0
        return np.float32([2 * self.side - 1, 0]), {}

    def step(self, action):
        self.steps += 1
        is_over = self.steps == 4
        won = is_over and (np.ravel(action)[0] > 0) == self.side
        return np.float32([0, self.steps / 4]), float(won), is_over, False, {"is_success": won}


class SteeredCue(Cue):
    action_space = Box(-1, 1, (1,))


CUE = ["experiment=gym", "epochs=2", "batch_size=32", "eval.episodes=20", "replay.window=4"]
CUE += ["agent={hidden:[32],gamma:0.8,tau:0.05,memory:gru,memory_size:8}", "replay.capacity=2000"]
CUE += ["rl={cycles_per_epoch:5,steps_per_cycle:100,updates_per_cycle:60,random_steps:500}"]
CUE += ["schedule.base_lr=0.005"]


@pytest.fixture(scope="module")
def cue(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cue")
    return holdover.train(*CUE, "agent=dqn", "replay.n_step=2", f"run_dir={folder}", env=Cue)


def test_dqn_remembers_a_cue_and_so_do_its_act_and_its_export(cue):
    assert cue.metrics.success_rate.iloc[-1] == cue.evaluate()["success_rate"] == 1
    cue.export("cue.onnx")
    session, env = onnxruntime.InferenceSession("cue.onnx"), Cue()
    for seed in range(4):
        (seen, _), memory, exported = env.reset(seed=seed), None, np.zeros((1, 8 + 2), np.float32)
        for _ in range(4):
            values = cue.q(seen, [0, 1], memory)
            action, memory = cue.act(seen, memory)
            theirs, exported = session.run(None, {"observation": seen[None], "memory": exported})
            assert action == theirs[0] == values.argmax()
            seen, reward, *_ = env.step(action)
        assert reward == 1
        assert exported[0] == pytest.approx(memory, abs=1e-5)
    with pytest.raises(UserError, match=r"memory must have shape \(10,\)"):
        cue.act(seen, np.zeros(3))


def test_a_run_with_a_memory_resumes_exactly(cue, assert_same_run):
    holdover.train(*CUE, "agent=dqn", "replay.n_step=2", "epochs=1", "run_dir=run", env=Cue)
    assert_same_run(holdover.resume("run", "epochs=2", env=Cue).path, cue.path)


def test_an_actor_critic_remembers_it_too_with_priorities():
    settings = ("agent=td3", "replay.prioritized=true", "rl.updates_per_cycle=59")
    run = holdover.train(*CUE, *settings, env=SteeredCue)
    assert run.metrics.success_rate.iloc[-1] == 1


class Idle:
    def init(self, key, spaces):
        return {"params": {}}, {}


def episode_of(length):
    rng = np.random.default_rng(0)
    seen = np.float32([[step, rng.normal()] for step in range(length + 1)])
    actions = rng.integers(2, size=length, dtype=np.int32)
    return Episode(seen, actions, np.zeros(length), False, None, [])


def windows_of(spaces, episode, **options):
    buffer = rl.Buffer(spaces=spaces, capacity=99, batch_size=500, memory_size=7, **options)
    cycle = Cycle(Driver(Idle(), spaces), buffer, 1)
    state = cycle.store(cycle.compiled.init(np.uint32(0)), [episode])
    return jax.device_get(jax.jit(cycle.sample)(state, jax.random.key(0))[0])


SPACES = rl.Spaces.of(Cue.observation_space, Cue.action_space)


@pytest.mark.parametrize("n", [1, 2])
def test_training_unrolls_the_memory_that_acting_would_have(n):
    episode = episode_of(6)
    agent = rl.dqn(memory="gru", memory_size=5, spaces=SPACES)
    variables = jax.jit(agent.model.init)(jax.random.key(0), SPACES.blank_observation)
    driver, memories = Driver(agent, SPACES), [np.zeros(7, np.float32)]
    for seen, action in zip(episode.observations, [*episode.actions, 0], strict=True):
        _, memory = jax.jit(driver.greedy)(variables, View(seen, None, memories[-1]))
        memories.append(np.concatenate([memory[:5], np.eye(2, dtype=np.float32)[action]]))
    batch = windows_of(
        SPACES, episode._replace(memories=np.array(memories[:6])), window=4, n_step=n
    )
    encoded = jax.jit(lambda: agent.model.bind(variables).encode(batch))()
    states = np.array(memories)[1:, :5]
    for name in "observation", "next_observation":
        steps = getattr(batch, name)[batch.valid, 0].astype(int)
        found = np.asarray(getattr(encoded, name))[batch.valid, 2:]
        assert found == pytest.approx(states[steps], abs=1e-6)


def test_a_window_from_mid_episode_is_learned_from_only_after_its_burn_in():
    batch = windows_of(SPACES, episode_of(30), window=8)
    steps = batch.observation[..., 0]
    is_warm = (np.arange(8) >= 2) | (steps[:, :1] == 0)
    assert (batch.weight == batch.valid * is_warm).all()
    assert set(steps[batch.weight > 0]) == set(range(30))


def test_a_learners_loss_sees_no_more_last_steps_than_the_windows_really_hold():
    spaces = rl.Spaces.of(Cue.observation_space, SteeredCue.action_space)
    episode = episode_of(6)._replace(actions=np.zeros((6, 1), np.float32))
    batch = windows_of(spaces, episode, window=16)
    agent = rl.td3(normalize=False, spaces=spaces)
    rows = jax.device_get(jax.jit(agent._rows)({"params": {}}, batch))
    real = batch.observation[batch.valid]
    assert (rows.observation[rows.valid] == real).all()
    assert not rows.weight[~rows.valid].any()
    assert rows.observation[:, 0].mean() == pytest.approx(real[:, 0].mean(), abs=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("agent.memory=lstm", "must be gru or null"),
        ("agent.memory_size=8", "no effect without agent.memory"),
        ("agent.memory=gru replay.window=1", "single steps"),
    ],
)
def test_what_cannot_work_is_refused(settings, message, tiny):
    with pytest.raises(UserError, match=message):
        holdover.train(*tiny, *settings.split())
