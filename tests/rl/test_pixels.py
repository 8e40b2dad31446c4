"""Images: what counts as one, how the replay keeps them, and agents that learn from them."""

import json
from dataclasses import replace
from pathlib import Path

import flax.linen as nn
import gymnasium as gym
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import holdover
from holdover import UserError, rl
from holdover.rl.cycle import Cycle
from holdover.rl.driver import Driver
from holdover.rl.envs import environments
from holdover.rl.replay.frames import Stack, randomly_shifted


def picture(*shape, high=255):
    return Box(0, high, shape, np.uint8)


class Lamp(gym.Env):
    """A lamp is lit on the left or on the right, and the action that names its side is paid."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = picture(8, 8, 3), Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode, self.screen = render_mode, np.zeros((8, 8, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        reward = float(action == self.side)
        return self._draw(), reward, False, False, {}

    def render(self):
        return self.screen.copy()

    def _draw(self):
        """Like a real emulator, it draws every frame into one array."""
        self.side = self.np_random.integers(2)
        self.screen[:] = self.np_random.integers(20, size=(8, 8, 3))
        self.screen[-1, -self.side] = 255
        return self.screen


class Dial(Lamp):
    """The same with a continuous action, and a vector that says which way the dial is wired."""

    observation_space = Dict(camera=picture(8, 8, 3), wiring=Box(-1, 1, (1,)))
    action_space = Box(-1, 1, (1,))

    def step(self, action):
        reward = action[0] * self.wiring * (2 * self.side - 1)
        return self._draw(), reward, False, False, {}

    def _draw(self):
        self.wiring = self.np_random.choice([-1, 1])
        return {"camera": super()._draw(), "wiring": np.float32([self.wiring])}


class Idle:
    def init(self, key, spaces):
        return {"params": {}}, {}


@pytest.mark.parametrize(
    ("space", "channels_last"),
    [
        (picture(84, 84), (84, 84, 1)),
        (picture(4, 84, 84), (84, 84, 4)),
        (picture(210, 160, 3), (210, 160, 3)),
        (picture(12, 10, 10), (10, 10, 12)),
        (picture(4, 40, 30, 3), (40, 30, 12)),
        (picture(128), None),
        (picture(4, 128), None),
        (picture(7, 7, 3), None),
        (picture(10, 10, high=1), None),
        (Box(0, 255, (10, 10)), None),
    ],
    ids=str,
)
def test_only_pictures_of_bytes_are_images(space, channels_last):
    spaces = rl.Spaces.of(space, Discrete(2))
    assert rl.Spaces.from_json(json.loads(json.dumps(spaces.to_json()))) == spaces
    if channels_last is None:
        assert spaces.blank_observation.shape == (np.prod(space.shape),)
    else:
        assert spaces.blank_observation.shape == space.shape
        assert spaces.images[0].channels_last(space.sample()).shape == (1, *channels_last)


def stacked(padding):
    copying = gym.wrappers.TransformObservation(Lamp(), np.copy, None)
    return gym.wrappers.FrameStackObservation(copying, 4, padding_type=padding)


def along_channels():
    def joined(frames):
        return np.concatenate(frames, -1)

    return gym.wrappers.TransformObservation(stacked("reset"), joined, picture(8, 8, 12))


def played(env, lengths):
    """Each step's reward is its number, by which a drawn step is found again."""
    spaces, episodes = environments.spaces_of(env), []
    for seed, length in enumerate(lengths):
        episode = environments.play(env, spaces, lambda *_: (0, 0), seed=seed, limit=length)
        episodes.append(episode._replace(rewards=sum(lengths[:seed]) + np.arange(length)))
    return spaces, episodes


@pytest.mark.parametrize(
    ("env", "depth", "options"),
    [
        (Lamp(), 1, {}),
        (stacked("reset"), 4, {"prioritized": rl.buffer.Prioritized(1)}),
        (stacked("zero"), 4, {"n_step": 3}),
        (along_channels(), 4, {}),
    ],
    ids=["single", "stacked, with priorities", "padded with zeros, 3 steps", "along channels"],
)
def test_a_ring_that_has_wrapped_gives_back_each_image_as_it_was_seen(env, depth, options):
    spaces, episodes = played(env, [9, 1, 37, 2, 1, 14, 6])
    stack = Stack.of(spaces.images[0], episodes[0].images["image"])
    assert stack.depth == depth
    buffer = rl.Buffer(spaces=spaces, capacity=40, batch_size=600, stacks=(stack,), **options)
    cycle = Cycle(Driver(Idle(), spaces), replace(buffer, gamma=0), 1)
    before, after = (
        np.concatenate([each.images["image"][part] for each in episodes])
        for part in (slice(None, -1), slice(1, None))
    )
    state, stored, sample = cycle.compiled.init(np.uint32(0)), 0, jax.jit(cycle.sample)
    for episode in episodes:
        state, stored = cycle.store(state, [episode]), stored + len(episode.rewards)
        batch = jax.device_get(sample(state, jax.random.key(0))[0])
        steps, size = batch.reward.astype(int), int(state.replay.size)
        assert set(steps) == set(range(stored - size, stored))
        assert size >= min(
            stored, 40 - 2 * 5
        )  # An episode takes one or two frames more than steps.
        assert (batch.observation == before[steps]).all()
        spanned = 1 if batch.steps is None else batch.steps
        assert (batch.next_observation == after[steps + spanned - 1]).all()


@pytest.mark.parametrize("shape", [(40, 40, 3), (4, 84, 84)])
def test_the_replay_takes_about_one_byte_for_each_pixel_value_of_a_frame(shape):
    spaces = rl.Spaces.of(picture(*shape), Discrete(2))
    stack = Stack(spaces.images[0], 0, 4 if shape[0] == 4 else 1)
    buffer = rl.Buffer(spaces=spaces, capacity=100_000, batch_size=1, stacks=(stack,))
    leaves = jax.tree.leaves(jax.eval_shape(buffer.empty))
    total = sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
    assert total / (100_000 * np.prod(shape) / stack.depth) < 1.01


def test_a_random_shift_is_a_crop_of_the_image_with_its_edges_repeated():
    (image,) = rl.Spaces.of(picture(3, 9, 8), Discrete(2)).images
    one = np.random.default_rng(0).integers(256, size=image.shape, dtype=np.uint8)
    padded = np.pad(one, ((0, 0), (2, 2), (2, 2)), "edge")
    crops = {padded[:, i : i + 9, j : j + 8].tobytes() for i in range(5) for j in range(5)}
    shifted = randomly_shifted(np.stack([one] * 400), image, 2, jax.random.key(0))
    assert {each.tobytes() for each in np.asarray(shifted)} == crops


@pytest.mark.parametrize("shape", [(40, 40, 3), (37, 50, 1), (10, 10, 3)])
def test_the_cnn_sees_the_last_row_and_column(shape):
    images = np.zeros((2, *shape), np.uint8)
    images[1, -1, -1] = 255
    features, _ = jax.jit(rl.CNN().init_with_output)(jax.random.key(0), images)
    assert abs(features[0] - features[1]).max() > 0.1


LEARNING = ["experiment=gym", "epochs=2", "batch_size=32", "env.max_episode_steps=10"]
LEARNING += ["schedule.base_lr=0.003", "replay.capacity=300"]
LEARNING += ["rl={cycles_per_epoch:4,steps_per_cycle:50,updates_per_cycle:25,random_steps:200}"]
LEARNING += ["agent={hidden:[32],gamma:0}"]


@pytest.fixture(scope="module")
def lamp(tmp_path_factory):
    return holdover.train(
        *LEARNING, "agent=dqn", f"run_dir={tmp_path_factory.mktemp('x')}", env=Lamp
    )


def test_dqn_learns_from_pixels_without_any_key(lamp):
    assert lamp.metrics["return"].iloc[-1] == lamp.evaluate()["return"] == 10
    env = Lamp()
    seen, _ = env.reset(seed=5)
    assert lamp.act(seen) == env.side
    assert lamp.q(seen, [env.side, 1 - env.side]) == pytest.approx([1, 0], abs=0.2)
    assert lamp.replay.frames.image.pixels.dtype == np.uint8
    lamp.film("lamp.gif")
    assert Path("lamp.gif").read_bytes().startswith(b"GIF")
    lamp.export("lamp.onnx")
    session = onnxruntime.InferenceSession("lamp.onnx")
    assert session.run(None, {"observation": seen[None]})[0].tolist() == [env.side]


def test_a_pixel_run_resumes_exactly_after_its_ring_has_wrapped(lamp, assert_same_run):
    holdover.train(*LEARNING, "agent=dqn", "epochs=1", "run_dir=run", env=Lamp)
    assert_same_run(holdover.resume("run", "epochs=2", env=Lamp).path, lamp.path)


def test_another_run_is_preloaded_with_its_images(lamp):
    offline = ("rl.steps_per_cycle=0", "rl.random_steps=0", f"replay.preload={lamp.path}")
    run = holdover.train(*LEARNING, "agent=dqn", *offline, "replay.capacity=400", env=Lamp)
    assert run.metrics["return"].iloc[-1] == 10


class Bottom(nn.Module):
    norm: bool = False

    @nn.compact
    def __call__(self, images):
        assert (images.dtype, images.shape[1:]) == (np.uint8, (8, 8, 3))
        x = nn.Dense(4, name="own")(images[:, -1].reshape(len(images), -1) / 255)
        return nn.BatchNorm(use_running_average=True)(x) if self.norm else x


def test_an_actor_critic_joins_a_users_encoder_with_the_other_parts():
    agent = rl.td3(encoder=Bottom, hidden=[32, 32], gamma=0)
    run = holdover.train(*LEARNING[:-1], "rl.updates_per_cycle=60", env=Dial, agent=agent)
    assert run.metrics["return"].iloc[-1] > 8
    assert run.params["encoder"]["image_0"].keys() == {"own"}
    seen, _ = Dial().reset(seed=1)
    run.export("dial.onnx")
    inputs = {"camera": seen["camera"][None], "vector": seen["wiring"][None]}
    (action,) = onnxruntime.InferenceSession("dial.onnx").run(None, inputs)
    assert action[0] == pytest.approx(run.act(seen), abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "objects", "message"),
    [
        ("env.id=Pendulum-v1", {"agent": rl.td3(encoder=Bottom)}, "encoder has no effect"),
        ("env.id=Pendulum-v1 replay.random_shift=4", {}, "random_shift has no effect"),
        ("", {"env": Dial, "agent": rl.td3(encoder=Bottom(True))}, "no training mode"),
        ("replay.capacity=1000000000 agent=dqn", {"env": lambda: stacked("zero")}, "replay"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, objects, message):
    with pytest.raises(UserError, match=message):
        holdover.train("experiment=gym", "env.max_episode_steps=5", *settings.split(), **objects)
    assert not Path("runs").exists()


def test_an_algorithm_that_expects_a_vector_is_told_how_to_get_one(root):
    settings = ("experiment=gym", "agent=naf", "env.max_episode_steps=5")
    with pytest.raises(UserError, match="add Gymnasium's FlattenObservation"):
        holdover.train(*settings, env=Dial, config_dir=root / "examples")
