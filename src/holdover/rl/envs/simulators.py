"""Several copies of one environment, which play their episodes side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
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

        with ThreadPoolExecutor(workers) as pool:
            others = [submit(pool, work, number) for number in range(1, workers)]
            played = [work(0), *(future.result() for future in others)]
        return [played[index % workers][index // workers] for index in range(count)]

    def close(self) -> None:
        for env in self._envs:
            env.close()


def submit(pool: ThreadPoolExecutor, work: Callable[..., T], *arguments: Any) -> Future[T]:
    """`pool.submit` with the caller's default device, which JAX keeps for each thread."""
    device = jax.default_device.value

    def on_the_same_device() -> T:
        with jax.default_device(device):
            return work(*arguments)

    return pool.submit(on_the_same_device)
