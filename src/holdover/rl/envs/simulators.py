"""Several copies of one environment, which play their episodes side by side."""

from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import gymnasium as gym
import jax

T = TypeVar("T")


class Simulators:
    """Each copy runs on a thread, since simulators such as MuJoCo release the GIL in a step."""

    def __init__(self, envs: Sequence[gym.Env]) -> None:
        self._envs = envs

    def __len__(self) -> int:
        return len(self._envs)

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
