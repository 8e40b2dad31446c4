"""Copies of one environment that play side by side, and one that is filmed as it plays."""

import ctypes.util
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import gymnasium as gym
import jax
import numpy as np

from holdover.errors import UserError, blame
from holdover.report.video import Sink
from holdover.rl.envs.jax_envs import JaxEnv, jax_env_of

T = TypeVar("T")

_PACKAGES = "apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri"


class Simulators:
    """Each copy runs on a thread, since simulators such as MuJoCo release the GIL in a step."""

    def __init__(self, envs: Sequence[gym.Env]) -> None:
        self._envs = envs

    def __len__(self) -> int:
        return len(self._envs)

    @property
    def jax_env(self) -> JaxEnv | None:
        return jax_env_of(self._envs[0])

    def play(self, episode: Callable[[gym.Env, int], T], count: int) -> list[T]:
        """`episode(env, index)` for each index below `count`, in that order whatever the timing."""
        workers = len(self)

        def work(number: int) -> list[T]:
            return [episode(self._envs[number], index) for index in range(number, count, workers)]

        if workers == 1:
            return work(0)
        # Unlike an executor, this pool does not wait for a step that hangs, so a signal ends it.
        with ThreadPool(workers) as pool:
            played = pool.map(on_this_device(work), range(workers), chunksize=1)
        return [played[index % workers][index // workers] for index in range(count)]

    def close(self) -> None:
        for env in self._envs:
            env.close()


def on_this_device(work: Callable[..., T]) -> Callable[..., T]:
    """`work` with the caller's default device, which JAX keeps for each thread."""
    device = jax.default_device.value

    def in_another_thread(*arguments: Any) -> T:
        with jax.default_device(device):
            return work(*arguments)

    return in_another_thread


def render_without_a_screen() -> None:
    """Must be called before MuJoCo is imported, because MuJoCo reads the setting then."""
    if sys.platform == "linux" and ctypes.util.find_library("EGL"):
        os.environ.setdefault("MUJOCO_GL", "egl")


class FrameRecorder(gym.Wrapper):
    """Hands `sink` the frame of one state in `every`, from `render_mode="rgb_array"`."""

    def __init__(self, env: gym.Env, sink: Sink, every: int) -> None:
        super().__init__(env)
        self._sink, self._is_due = sink, itertools.cycle([True] + [False] * (every - 1))
        is_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
        can_draw = sys.platform != "linux" or os.environ.keys() & {"MUJOCO_GL", "DISPLAY"}
        if is_mujoco and not can_draw:
            raise UserError(f"--video: without a screen, MuJoCo needs EGL: {_PACKAGES}")
        with blame(f"--video: cannot render{f' (try {_PACKAGES})' * is_mujoco}"):
            env.reset(seed=0)
            if np.ndim(env.render()) != 3:  # type: ignore[arg-type]
                raise UserError(
                    "--video: the environment draws no picture as render_mode=rgb_array"
                )

    def reset(self, **options: Any) -> Any:
        return self._after(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._after(self.env.step(action))

    def _after(self, result: Any) -> Any:
        if next(self._is_due):
            self._sink(np.ascontiguousarray(self.env.render(), np.uint8))
        return result
