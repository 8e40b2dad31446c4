"""`replay.preload`, from a run and from Minari, and training offline."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete
from minari.data_collector import EpisodeBuffer

import holdover
from holdover.rl.envs import infos

LINE = ["agent=ddpg", "env.id=InfoLine-v0", "env.max_episode_steps=8", "replay.her=future"]
OFFLINE = ["rl.steps_per_cycle=0", "rl.random_steps=0", "epochs=1"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(scope="module")
def source(tiny, my_envs, tmp_path_factory):
    """It played 8 episodes of 8 steps, of which its ring holds the last 44 steps."""
    folder = tmp_path_factory.mktemp("source")
    return holdover.train(*tiny, *LINE, "replay.capacity=44", f"run_dir={folder}")


@pytest.fixture
def data_set(monkeypatch, tmp_path):
    """Writes episodes as a Minari data set, and returns its folder."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))

    def write(episodes, observations, actions, **options):
        buffers = [EpisodeBuffer(**episode) for episode in episodes]
        minari.create_dataset_from_buffers(
            "data-v0", buffers, observation_space=observations, action_space=actions, **options
        )
        return tmp_path / "minari" / "data-v0"

    return write


def counting(**changes):
    episode = {
        "observations": np.float32([[1], [2], [3], [4]]),
        "actions": np.float32([[1, 5], [3, 4], [2, 6]]),
        "rewards": [7.0, 8.0, 9.0],
        "terminations": [True, False, False],
        "truncations": [False, False, True],
    }
    return episode | changes


def test_a_runs_replay_arrives_oldest_first_and_counts_as_no_steps(source, tiny):
    run = holdover.train(*tiny, *LINE, *OFFLINE, f"replay.preload={source.path}")
    for name in "observation", "action", "reward", "next_observation", "later", "info":
        oldest_first = np.roll(source.replay.rows[name], -(64 % 44), axis=0)
        np.testing.assert_array_equal(run.replay.rows[name], oldest_first)
    assert run.replay.rows.earlier[:6].tolist() == [0, 1, 2, 3, 0, 1]
    assert (run.trainer.env_steps, run.trainer.learning.step) == (0, 12)
    assert run.buffers.normalizer.count == pytest.approx(44)
    assert not {"env_steps", "train_return"} & set(run.metrics)


def test_a_preloaded_run_resumes_exactly_without_its_source(source, tiny, assert_same_run):
    shutil.copytree(source.path, "source")
    settings = [*tiny, *LINE, "replay.preload=source", "replay.preload_episodes=2"]
    whole = holdover.train(*settings, "schedule.horizon=24")
    half = holdover.train(*settings, "schedule.horizon=24", "epochs=1")
    shutil.rmtree("source")
    assert_same_run(holdover.resume(half, "epochs=2").path, whole.path)
    assert whole.replay.size == 16 + whole.metrics.env_steps.iloc[-1]
    np.testing.assert_array_equal(whole.replay.rows.action[:16], source.replay.rows.action[4:20])


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_actions_are_scaled_and_an_episode_ends_at_a_termination(
    data_format, data_set, tiny, my_envs
):
    env = my_envs.Counting()
    path = data_set([counting()], env.observation_space, env.action_space, data_format=data_format)
    rows = holdover.train(
        *tiny, *OFFLINE, "env.id=Counting-v0", f"replay.preload={path}"
    ).replay.rows
    assert rows.action.tolist() == [[-1, 1], [0, 0.5], [-0.5, 1]]
    assert np.hstack([rows.observation, rows.next_observation]).tolist() == [[1, 2], [2, 3], [3, 4]]
    assert (rows.reward.tolist(), rows.later.tolist()) == ([7, 8, 9], [0, 1, 0])
    assert rows.terminated.tolist() == [True, False, False]


def on_a_line(**changes):
    x, goal = np.float32([[0], [0.5], [1]]), np.ones((3, 1), np.float32)
    episode = {
        "observations": {"observation": x + 5, "desired_goal": goal, "achieved_goal": x},
        "actions": np.float32([[1], [1]]),
        "rewards": [-1.2, -0.3],
        "terminations": [False, False],
        "truncations": [False, True],
        "infos": {"effort": np.float32([[0], [2], [3]]), "mode": ["new", "hard", "soft"]},
    }
    return episode | changes


def test_a_source_that_changed_before_the_first_checkpoint_is_refused(data_set, task_of, my_envs):
    env = my_envs.Counting()
    path = data_set([counting()], env.observation_space, env.action_space)
    preload = task_of("env.id=Counting-v0", f"replay.preload={path}").preload
    assert len(preload.take()) == len(preload.take()) == 2
    shutil.rmtree(path)
    data_set([counting(rewards=[7.0, 8.0, 0.0])], env.observation_space, env.action_space)
    with pytest.raises(holdover.UserError, match="has changed"):
        preload.take()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("env.id=Line-v0", "recorded in InfoLine-v0, and this run is in Line-v0"),
        ("env.kwargs.cliff=3", "recorded with cliff=inf, and this run has 3"),
        ("env.wrappers=[{_target_:my_envs.Bonus,amount:1}]", r"no wrapper, .* Bonus\(amount=1\)"),
    ],
)
def test_data_from_another_environment_is_taken_only_knowingly(change, said, source, task_of):
    settings = ("env.id=InfoLine-v0", f"replay.preload={source.path}", change)
    with pytest.raises(holdover.UserError, match=said):
        task_of(*settings)
    assert task_of(*settings, "replay.preload_differs=true").preload.summary["steps"] == 44


def test_no_episodes_need_no_source(task_of):
    assert task_of("replay.preload=nowhere", "replay.preload_episodes=0").preload is None


def test_the_wrappers_that_minari_recorded_must_be_the_runs(data_set, task_of, my_envs):
    env = gym.wrappers.ClipReward(
        gym.make(EnvSpec("Counting-v0", "my_envs:Counting")), max_reward=0.5
    )
    env = gym.wrappers.RecordEpisodeStatistics(env)
    path = data_set([counting()], env.observation_space, env.action_space, env=env)
    settings = ("env.id=Counting-v0", f"replay.preload={path}")
    clipped = "env.wrappers=[{_target_:gymnasium.wrappers.ClipReward,max_reward:%s}]"
    for wrappers in "env.wrappers=[]", clipped % 2:
        with pytest.raises(holdover.UserError, match=r"recorded in ClipReward\(.*max_reward=0\.5"):
            task_of(*settings, wrappers)
    assert task_of(*settings, clipped % 0.5).preload.summary["steps"] == 3


@pytest.mark.parametrize(("count", "said"), [(10**9, "up to 10,000,000"), (10**6, "but it has 1$")])
def test_a_false_count_of_episodes_is_refused(count, said, data_set, task_of, my_envs):
    path = data_set([counting()], my_envs.Counting.observation_space, my_envs.Counting.action_space)
    metadata = path / "data/metadata.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"total_episodes": count}))
    with pytest.raises(holdover.UserError, match=said):
        task_of("env.id=Counting-v0", f"replay.preload={path}")


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ("external", "stored in other files"),
        ("virtual", "stored in other files"),
        ("link", "is a link"),
        ("huge", "takes 8,000,000,000 bytes"),
    ],
)
def test_an_hdf5_file_must_hold_its_own_data(kind, said, data_set, task_of, my_envs, tmp_path):
    path = data_set([counting()], my_envs.Counting.observation_space, my_envs.Counting.action_space)
    other, name = str(tmp_path / "other"), "episode_0/rewards"
    with h5py.File(other, "w") as file:
        file["rewards"] = np.ones(3)
    with h5py.File(path / "data/main_data.hdf5", "a") as file:
        del file[name]
        if kind == "external":
            file.create_dataset(name, (3,), "u1", external=[(other, 0, 3)])
        elif kind == "virtual":
            layout = h5py.VirtualLayout((3,), float)
            layout[:] = h5py.VirtualSource(other, "rewards", (3,))
            file.create_virtual_dataset(name, layout)
        elif kind == "link":
            file[name] = h5py.ExternalLink(other, "rewards")
        else:
            file.create_dataset(name, (10**9,), float, chunks=True)
    with pytest.raises(holdover.UserError, match=said):
        task_of("env.id=Counting-v0", f"replay.preload={path}")


def test_minari_parts_are_found_by_name_and_infos_by_step(data_set, tiny, my_envs, cli):
    backwards = Dict(list(my_envs.Line.observation_space.items())[::-1])
    path = data_set([on_a_line()], backwards, my_envs.Line.action_space)
    settings = [*tiny, *LINE, *OFFLINE, f"replay.preload={path}/data"]
    # In the soft mode, effort costs nothing.
    assert "its rewards are not those" in cli("train", *settings).refusal()
    rows = holdover.train(*settings, "replay.preload_differs=true").replay.rows
    assert rows.observation.tolist() == [[0, 1, 5], [0.5, 1, 5.5]]
    assert [infos.unpack(row)["effort"] for row in rows.info] == [2, 3]
    assert [infos.unpack(row)["mode"] for row in rows.info] == ["hard", "soft"]


@pytest.mark.parametrize(
    ("changes", "spaces", "said"),
    [
        ({"observations": np.zeros((4, 2), "f")}, {0: Box(0, 9, (2,))}, "(2,), but the env"),
        ({"actions": np.zeros((3, 1), "f")}, {1: Box(1, 5, (1,))}, "its action is of shape (1,)"),
        ({}, {1: Box(-9, 9, (2,))}, "from -9 to 9, but the environment's is of shape (2,), from 1"),
        ({"actions": np.zeros(3, int)}, {1: Discrete(2)}, "its action is Discrete"),
        ({"rewards": [1.0, np.nan, 1.0]}, {}, "it holds a reward of nan"),
        ({"observations": np.zeros((3, 1), "f")}, {}, "3 observations for 3 actions"),
    ],
)
def test_data_that_does_not_fit_is_refused(changes, spaces, said, data_set, tiny, my_envs, cli):
    usual = {0: my_envs.Counting.observation_space, 1: my_envs.Counting.action_space}
    path = data_set([counting(**changes)], *(usual | spaces).values())
    assert said in cli("train", *tiny, "env.id=Counting-v0", f"replay.preload={path}").refusal()
    assert not Path("runs").exists()


def test_a_data_set_that_would_import_code_or_lacks_infos_is_refused(data_set, tiny, my_envs, cli):
    path = data_set(
        [on_a_line(infos={})], my_envs.Line.observation_space, my_envs.Line.action_space
    )
    command = ("train", *tiny, *LINE, f"replay.preload={path}")
    assert "holds no infos" in cli(*command).refusal()
    metadata = json.loads((path / "data/metadata.json").read_text())
    del metadata["action_space"]
    (path / "data/metadata.json").write_text(json.dumps(metadata))
    assert "does not record its spaces" in cli(*command).refusal()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("env.id=Pendulum-v1 replay.her=none", "observation is missing, but the environment's"),
        ("replay.capacity=40", "set replay.capacity=44"),
        ("replay.preload_episodes=7", "it has 6 episodes"),
        ("replay.preload=nowhere", "neither a run nor a Minari data set"),
        ("replay.preload=null rl.steps_per_cycle=0", "add replay.preload"),
        ("replay.preload=null replay.preload_episodes=1", "has no effect"),
    ],
)
def test_a_mistake_costs_one_line(settings, said, source, tiny, cli):
    preload = f"replay.preload={source.path}"
    assert said in cli("train", *tiny, *LINE, preload, *settings.split()).refusal()
