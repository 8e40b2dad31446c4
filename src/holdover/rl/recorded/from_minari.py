"""The episodes of a Minari data set on this machine."""

import json
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from holdover.errors import UserError
from holdover.rl.envs import infos
from holdover.rl.envs.environments import Episode, allowed_actions, layers_of, stacked_masks
from holdover.rl.envs.spaces import Spaces
from holdover.rl.recorded.recording import Origin, Recording

METADATA = "metadata.json"
_MOST_EPISODES = 10_000_000  # Minari makes an array of that length before it reads any.
_LARGEST_ARRAY = 2**29  # In bytes. HDF5 can declare any size without storing it.
# These wrappers change neither an observation, an action nor a reward.
_BYSTANDERS = (
    *("PassiveEnvChecker", "OrderEnforcing", "TimeLimit", "RenderCollection", "HumanRendering"),
    *("RecordEpisodeStatistics", "RecordVideo", "DataCollector"),
)


def open_minari(folder: Path) -> Recording:
    """`folder` is the data set's `data`, which holds its metadata."""
    try:
        import minari
    except ImportError:
        raise UserError(
            "a Minari data set needs its reader: pip install 'holdover[minari]'"
        ) from None
    metadata = json.loads((folder / METADATA).read_bytes())
    if not (metadata.get("observation_space") and metadata.get("action_space")):
        # Minari would make the environment to learn its spaces, which imports the code it names.
        raise UserError("it does not record its spaces; save it again with a current Minari")
    if not 0 <= metadata["total_episodes"] <= _MOST_EPISODES:
        raise UserError(
            f"its {METADATA} counts {metadata['total_episodes']:,} episodes, and up to "
            f"{_MOST_EPISODES:,} can be read"
        )
    if metadata["data_format"] == "hdf5":
        _check_hdf5(folder / "main_data.hdf5", metadata["total_episodes"])
    data = minari.MinariDataset(folder)

    def read(first: int, spaces: Spaces, with_infos: bool) -> Iterator[Episode]:
        for recorded in data.iterate_episodes(range(first, data.total_episodes)):
            yield from _episodes(recorded, spaces, with_infos)

    def origins(env: gym.Env, _section: Mapping[str, Any]) -> tuple[Origin, Origin]:
        return _origins(data.env_spec, env)

    theirs, is_recorded = Spaces.of(data.observation_space, data.action_space), bool(data.env_spec)
    return Recording(
        theirs, data.total_episodes, data.total_steps, read, origins if is_recorded else None
    )


def _origins(recorded: Any, env: gym.Env) -> tuple[Origin, Origin]:
    """What Gymnasium has not recorded on both sides, such as some arguments, counts as equal."""
    spec = env.spec or recorded
    known = {each.name: each.kwargs for each in spec.additional_wrappers}
    wrappers = [each for each in recorded.additional_wrappers if each.name not in _BYSTANDERS]
    theirs = [(each.name, each.kwargs or {}) for each in wrappers]
    arguments = {name: then and (known.get(name) or then) for name, then in theirs}
    names = [type(layer).__name__ for layer in reversed(layers_of(env)[:-1])]
    ours = [(name, arguments.get(name, {})) for name in names if name not in _BYSTANDERS]
    return Origin(recorded.id, recorded.kwargs, theirs), Origin(spec.id, spec.kwargs, ours)


def _check_hdf5(path: Path, episodes: int) -> None:
    """Refuses a file that would read other files, or fill the memory. It follows no link."""
    import h5py

    with h5py.File(path) as file:
        if len(file) < episodes:
            raise UserError(
                f"its {METADATA} counts {episodes:,} episodes, but it has {len(file):,}"
            )
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        for name, link in links.items():
            entry = file[name] if isinstance(link, h5py.HardLink) else None
            if isinstance(entry, h5py.Group):
                continue
            if entry is None or entry.external or entry.is_virtual:
                raise UserError(
                    f"its {name} is a link or is stored in other files; "
                    "only a file that holds all its data itself is read"
                )
            if entry.nbytes > _LARGEST_ARRAY:
                raise UserError(
                    f"its {name} takes {entry.nbytes:,} bytes; the limit is {_LARGEST_ARRAY:,}"
                )


def _episodes(recorded: Any, spaces: Spaces, with_infos: bool) -> Iterator[Episode]:
    """A recording that goes on after a termination is split there, since no value crosses one."""
    observations, actions = spaces.flatten(recorded.observations), spaces.unscale(recorded.actions)
    rewards, terminations = np.ravel(recorded.rewards), np.ravel(recorded.terminations)
    if not (len(observations) - 1 == len(actions) == len(rewards) == len(terminations)):
        raise UserError(
            f"its episode {recorded.id} has {len(observations)} observations for {len(actions)} "
            f"actions and {len(rewards)} rewards, where one more observation is needed"
        )
    images, masks = spaces.pixels(recorded.observations), _masks(recorded, spaces)
    for start, end in pairwise(sorted({0, *(np.flatnonzero(terminations) + 1), len(rewards)})):
        steps = range(start - len(rewards), end - len(rewards)) if with_infos else ()
        yield Episode(
            observations[start : end + 1],
            actions[start:end],
            rewards[start:end],
            terminated=bool(terminations[end - 1]),
            success=None,
            infos=[infos.pack(_at(recorded.infos, step)) for step in steps if recorded.infos],
            images={key: each[start : end + 1] for key, each in images.items()},
            masks=None if masks is None else masks[start : end + 1],
        )


def _masks(recorded: Any, spaces: Spaces) -> np.ndarray | None:
    """The mask at each observation. Some recordings lack the reset's."""
    column = (recorded.infos or {}).get("action_mask", ())
    masks = [allowed_actions({"action_mask": mask}, spaces) for mask in column]
    return stacked_masks([None] * (len(recorded.rewards) + 1 - len(masks)) + masks, spaces)


def _at(columns: Any, step: int) -> Any:
    """One step's info. Steps are counted from the end, because the reset's info may come first."""
    if isinstance(columns, Mapping):
        return {key: _at(column, step) for key, column in columns.items()}
    value = columns[step]
    return value.decode() if isinstance(value, bytes) else value  # HDF5 gives text as bytes.
