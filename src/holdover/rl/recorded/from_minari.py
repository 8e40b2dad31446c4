"""The episodes of a Minari data set on this machine."""

import json
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from holdover.errors import UserError
from holdover.rl.envs import infos
from holdover.rl.envs.environments import Episode
from holdover.rl.envs.spaces import Spaces
from holdover.rl.recorded.recording import Recording

METADATA = "metadata.json"


def open_minari(folder: Path) -> Recording:
    """`folder` is the data set's `data`, which holds its metadata."""
    try:
        import minari
    except ImportError:
        raise UserError(
            "a Minari data set needs its reader: pip install 'holdover[minari]'"
        ) from None
    metadata = json.loads((folder / METADATA).read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would make the environment to learn its spaces, which imports the code it names.
        raise UserError("it does not record its spaces; save it again with a current Minari")
    data = minari.MinariDataset(folder)

    def read(first: int, spaces: Spaces, with_infos: bool) -> Iterator[Episode]:
        for recorded in data.iterate_episodes(range(first, data.total_episodes)):
            yield from _episodes(recorded, spaces, with_infos)

    theirs = Spaces.of(data.observation_space, data.action_space)
    env_id = data.env_spec.id if data.env_spec else None
    return Recording(theirs, env_id, data.total_episodes, data.total_steps, read)


def _episodes(recorded: Any, spaces: Spaces, with_infos: bool) -> Iterator[Episode]:
    """A recording that goes on after a termination is split there, since no value crosses one."""
    observations, actions = spaces.flatten(recorded.observations), spaces.unscale(recorded.actions)
    rewards, terminations = np.ravel(recorded.rewards), np.ravel(recorded.terminations)
    if not (len(observations) - 1 == len(actions) == len(rewards) == len(terminations)):
        raise UserError(
            f"its episode {recorded.id} has {len(observations)} observations for {len(actions)} "
            f"actions and {len(rewards)} rewards, where one more observation is needed"
        )
    for start, end in pairwise(sorted({0, *(np.flatnonzero(terminations) + 1), len(rewards)})):
        steps = range(start - len(rewards), end - len(rewards)) if with_infos else ()
        yield Episode(
            observations[start : end + 1],
            actions[start:end],
            rewards[start:end],
            terminated=bool(terminations[end - 1]),
            success=None,
            infos=[infos.pack(_at(recorded.infos, step)) for step in steps if recorded.infos],
        )


def _at(columns: Any, step: int) -> Any:
    """One step's info. Steps are counted from the end, because the reset's info may come first."""
    if isinstance(columns, Mapping):
        return {key: _at(column, step) for key, column in columns.items()}
    value = columns[step]
    return value.decode() if isinstance(value, bytes) else value  # HDF5 gives text as bytes.
