"""Rendering an environment's frames, without a screen."""

import ctypes.util
import itertools
import os
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from holdover.errors import UserError, blame
from holdover.report.video import Sink

_PACKAGES = "apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri"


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
