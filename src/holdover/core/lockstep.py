"""How several processes train one run: the leader runs the loop, and the others do as it says.

Each holds the whole state. The others take part in each iteration and each save, and in nothing
else, so a run is evaluated, logged and shown to its callbacks once.
"""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from holdover.core.checkpoints import write_share
from holdover.core.clock import Clock
from holdover.core.signals import deferred_signals
from holdover.core.task import IterationLog, State, Task
from holdover.core.team import Team
from holdover.errors import RunError, blame


class Leader:
    """Gives the orders that `follow` takes.

    Args:
        team: The run's processes.
        signals: Gains those that another process has received.
    """

    def __init__(self, team: Team, signals: list[int]) -> None:
        self._team, self._signals, self.count = team, signals, team.count
        self._shared: list[Any] = []  # The arrays of which the others have a copy.

    def advance(self, task: Task, state: State, clock: Clock) -> tuple[State, IterationLog]:
        news, (leaves, structure) = self._news(state), jax.tree.flatten(state)
        self._team.send({"do": "advance", "arrays": news})
        _take(news, leaves)  # A weak type, which does not travel, would change the compiled step.
        state, log = task.advance(jax.tree.unflatten(structure, leaves), clock)
        self._shared = jax.tree.leaves(state)
        for signals in self._team.receive():
            self._signals += [signum for signum in signals if signum not in self._signals]
        return state, log

    def write_shares(self, folder: Path, state: State) -> None:
        """Has every process write its share of the arrays, and waits for all."""
        self._team.send({"do": "compare", "arrays": self._news(state)})
        # Another kind of CPU may round differently, and a checkpoint must hold what was scored.
        ours = _checksums(state)
        drifted = np.flatnonzero(np.not_equal(self._team.receive(), ours).any(axis=0))
        order = {"do": "write", "folder": str(folder.absolute())}
        self._team.send(order | {"arrays": _numbered(state, drifted)})
        write_share(folder, state, 0, self.count)
        self._team.receive()

    def _news(self, state: State) -> dict[str, np.ndarray]:
        """At first the whole state, and later what a callback has replaced."""
        before, self._shared = dict(enumerate(self._shared)), jax.tree.leaves(state)
        return _numbered(state, (n for n, x in enumerate(self._shared) if x is not before.get(n)))


def dismiss(team: Team, run: Path) -> None:
    team.send({"do": "end", "run": str(run)})


def follow(task: Task, team: Team) -> Path:
    """Takes the leader's orders until it dismisses the team, and returns the run's folder."""
    leaves, structure = jax.tree.flatten(jax.eval_shape(lambda: task.init(0)))
    with deferred_signals() as signals:
        while (order := team.receive()[0])["do"] != "end":
            _take(order["arrays"], leaves)
            state = jax.tree.unflatten(structure, leaves)
            if order["do"] == "advance":
                leaves = jax.tree.leaves(task.advance(state, Clock())[0])
                team.send([int(signum) for signum in signals])
            elif order["do"] == "compare":
                team.send(_checksums(state))
            else:
                _write(Path(order["folder"]), state, team)
                team.send(None)
    return Path(order["run"])


def _write(folder: Path, state: State, team: Team) -> None:
    if not folder.is_dir():
        raise RunError(f"cannot see {folder.parent}; put run_dir on a disk that all machines share")
    with blame(f"cannot save a checkpoint in {folder.parent}", RunError):
        write_share(folder, state, team.index, team.count)


def _numbered(state: State, numbers: Iterable[Any]) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves(state)
    return {str(number): np.asarray(leaves[number]) for number in numbers}


def _take(arrays: dict[str, np.ndarray], leaves: list[Any]) -> None:
    """Moves the numbered arrays to the device, and into their places among the leaves."""
    while arrays:
        number, array = arrays.popitem()
        leaves[int(number)] = jax.device_put(array, may_alias=False)


def _checksums(state: State) -> list[int]:
    return [zlib.crc32(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(state)]
