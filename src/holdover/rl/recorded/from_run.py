"""The episodes in the replay of a run's last checkpoint."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from holdover.core.checkpoints import Checkpoint, Checkpoints
from holdover.errors import UserError
from holdover.rl.envs import infos
from holdover.rl.envs.environments import Episode
from holdover.rl.envs.spaces import Spaces
from holdover.rl.recorded.recording import Origin, Recording
from holdover.rl.replay.frames import Stack
from holdover.runs.folder import RunFolder

_NO_ARGUMENTS = ("_target_", "given", "captured", "only")


def open_run(path: Path) -> Recording:
    """Only arrays are read, so a run that names code to import needs no trust."""
    folder = RunFolder.open(path)
    if "spaces" not in folder.metadata():
        raise UserError("it is not the run of an agent, so it has no replay")
    if "rollout" in folder.metadata():
        raise UserError("its agent learns from rollouts, so it has no replay")
    checkpoint = Checkpoints(folder.checkpoints).find("last", ["replay"])
    if checkpoint is None:
        raise UserError("it has no checkpoint with a replay yet")
    theirs = Spaces.from_json(folder.metadata()["spaces"])
    with checkpoint.open("replay") as ring:
        size, cursor, later = (
            array.read().result() for array in (ring["size"], ring["cursor"], ring["rows"]["later"])
        )
    oldest_first = (cursor - size + np.arange(size)) % len(later)
    # The ring may have lost the start of its oldest episode, whose remainder is still sound.
    edges = np.array([0, *(np.flatnonzero(later[oldest_first] == 0) + 1)])

    def read(first: int, ours: Spaces, with_infos: bool) -> Iterator[Episode]:
        if bool(theirs.images) != bool(ours.images):
            raise UserError("it stored its images as flat vectors; record them with a new run")
        rows, order = _rows(checkpoint, oldest_first[edges[first] :]), _columns(theirs, ours)
        packed = rows["info"] if with_infos else None
        rings = checkpoint.read("replay")["frames"] if theirs.images else {}
        stacks = Stack.from_json(theirs.images, folder.metadata().get("stacks", ()))
        for start, end in pairwise(edges[first:] - edges[first]):
            vectors, places, masks = (
                _with_the_last(rows, name, start, end) for name in ("observation", "frames", "mask")
            )
            frames = {key: ring["pixels"][places[key]] for key, ring in rings.items()}
            yield Episode(
                np.zeros((end - start + 1, 0), np.float32)
                if vectors is None
                else vectors[:, order],
                rows["action"][start:end],
                rows["reward"][start:end],
                terminated=bool(rows["terminated"][end - 1]),
                success=None,
                infos=[] if packed is None else list(map(infos.from_row, packed[start:end])),
                images={each.image.key: each.join(frames[each.image.key]) for each in stacks},
                masks=masks,
            )

    def origins(_env: gym.Env, section: Mapping[str, Any]) -> tuple[Origin, Origin]:
        return _origin(folder.config()["env"]), _origin(section)

    return Recording(theirs, len(edges) - 1, int(size), read, origins)


def _origin(section: Mapping[str, Any]) -> Origin:
    """The environment in which a run with this `env` section explores."""
    wrappers = [
        (
            (each.get("_target_") or each["given"]).rpartition(".")[2],
            {key: value for key, value in each.items() if key not in _NO_ARGUMENTS},
        )
        for each in section.get("wrappers", ())
        if each.get("only") != "test"
    ]
    name = section["id"] or section.get("_target_") or section["given"]
    return Origin(name, section["kwargs"], wrappers)


def _rows(checkpoint: Checkpoint, slots: np.ndarray) -> dict[str, Any]:
    """Reads only these slots. They are consecutive, except where the ring wraps around."""
    spans = np.split(slots, np.flatnonzero(np.diff(slots) != 1) + 1)

    def read(column: Any) -> np.ndarray:
        return np.concatenate([column[s[0] : s[-1] + 1].read().result() for s in spans])

    with checkpoint.open("replay") as ring:
        return jax.tree.map(read, ring["rows"])


def _with_the_last(rows: dict[str, Any], name: str, start: int, end: int) -> Any:
    """A column over one episode, followed by what its last step led to."""
    now, then = rows.get(name), rows.get(f"next_{name}")
    return jax.tree.map(lambda x, y: np.concatenate([x[start:end], y[end - 1 : end]]), now, then)


def _columns(theirs: Spaces, ours: Spaces) -> np.ndarray:
    """Where each entry of our flat observation lies in theirs."""
    ends = np.cumsum([part.size for part in theirs.parts])
    places = {
        p.path: np.arange(end - p.size, end) for p, end in zip(theirs.parts, ends, strict=True)
    }
    return np.array([column for part in ours.parts for column in places[part.path]], int)
