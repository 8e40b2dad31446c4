"""Catch, seen as pixels: a paddle must be under a falling ball when that reaches the floor.

holdover train --config-dir examples experiment=gym agent=dqn batch_size=32 env._target_=catch.Catch
"""

from typing import Any

import gymnasium as gym
import numpy as np


class Catch(gym.Env):
    """The board has `cells` rows and columns, each `zoom` pixels wide. A miss costs 1."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, cells: int = 10, zoom: int = 4, render_mode: str | None = None) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (cells * zoom, cells * zoom, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(3, start=-1)
        self.cells, self.zoom, self.render_mode = cells, zoom, render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.row, (self.column, self.paddle) = 0, self.np_random.integers(self.cells, size=2)
        return self.render(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.row, self.paddle = self.row + 1, np.clip(self.paddle + action, 0, self.cells - 1)
        has_landed = self.row == self.cells - 1
        is_caught = has_landed and self.paddle == self.column
        reward = (1.0 if is_caught else -1.0) if has_landed else 0.0
        return self.render(), reward, has_landed, False, {"is_success": is_caught}

    def render(self) -> np.ndarray:
        board = np.zeros((self.cells, self.cells, 3), np.uint8)
        board[self.row, self.column, 0] = board[-1, self.paddle, 1] = 255
        return board.repeat(self.zoom, 0).repeat(self.zoom, 1)
