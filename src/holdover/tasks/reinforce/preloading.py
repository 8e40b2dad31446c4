"""`replay.preload`: recorded episodes, checked against the run whose replay they are to fill."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from holdover.errors import RunError, UserError, blame
from holdover.rl.buffer import Buffer
from holdover.rl.envs import infos
from holdover.rl.envs.environments import Episode, why_unlearnable
from holdover.rl.recorded.from_minari import METADATA, open_minari
from holdover.rl.recorded.from_run import open_run
from holdover.rl.recorded.recording import Recording, check_spaces, difference
from holdover.runs.folder import RunFolder
from holdover.tasks.reinforce.config import ReinforceConfig
from holdover.tasks.reinforce.scores import has_held_out_scores


@dataclass
class Preload:
    """The episodes are held only from `check` to `take`, because the replay has its own copy."""

    path: Path
    latest: int | None
    buffer: Buffer
    env: gym.Env
    section: Mapping[str, Any]  # The config's `env`.
    may_differ: bool
    summary: dict[str, Any] | None = None  # A run that has begun has this from its spec.json.
    _held: list[Episode] | None = None

    def check(self) -> dict[str, Any]:
        """The summary for spec.json. A new run reads now, so that a fault leaves no folder."""
        if self.summary is None:
            self._held = self._read()
            source = RunFolder(self.path)
            is_chosen = source.is_run() and has_held_out_scores(source.rows())
            self.summary = _summary(self._held) | {"is_chosen": is_chosen}
        return self.summary

    def take(self) -> list[Episode]:
        held, self._held = self._held, None
        if held is not None:
            return held
        episodes = self._read()
        if not _summary(episodes).items() <= self.check().items():
            raise UserError(
                f"replay.preload: {self.path} has changed since this run began; train a new run"
            )
        return episodes

    def _read(self) -> list[Episode]:
        buffer, spaces = self.buffer, self.buffer.spaces
        with _naming(self.path):
            recording = _open(self.path)
            check_spaces(recording.spaces, spaces)
            if recording.origins:
                self._refuse(difference(*recording.origins(self.env, self.section), self.env))
            if not (recording.episodes and recording.steps):
                raise UserError("it holds no steps")
            if (wanted := self.latest or recording.episodes) > recording.episodes:
                raise UserError(
                    f"it has {recording.episodes:,} episodes, and replay.preload_episodes asks for "
                    f"{wanted:,}"
                )
            # An episode's first images take room in the replay too.
            episodes, room, extra = [], 0, max((stack.depth for stack in buffer.stacks), default=0)
            for episode in recording.read(
                recording.episodes - wanted, spaces, bool(buffer.info_bytes)
            ):
                _check_episode(episode, buffer.info_bytes)
                episodes.append(episode)
                room += len(episode.rewards) + extra
                if room > buffer.capacity:
                    needed = recording.steps + extra * recording.episodes
                    raise UserError(
                        f"it has more steps than replay.capacity, {buffer.capacity:,}; set "
                        f"replay.capacity={needed}, or take fewer of its "
                        f"{recording.episodes:,} episodes with replay.preload_episodes=N"
                    )
            if spaces.masked and all(episode.masks is None for episode in episodes):
                self._refuse(
                    "it holds no action masks, so targets would count on forbidden actions; "
                    "record its infos"
                )
            if not _pays_alike(buffer, episodes[-1]):
                self._refuse(
                    "its rewards are not those of this environment's compute_reward, so real and "
                    "relabelled steps would disagree; make both dense or both sparse"
                )
        return episodes

    def _refuse(self, difference: str | None) -> None:
        """A run that has begun goes on with the data that it began with."""
        if difference and not self.may_differ and self.summary is None:
            raise UserError(f"{difference}, or add replay.preload_differs=true if you mean it")


def preload_of(
    config: ReinforceConfig, buffer: Buffer, env: gym.Env, stored: Mapping[str, Any]
) -> Preload | None:
    replay = config.replay
    if not replay.preload or replay.preload_episodes == 0:
        return None
    path, summary = Path(replay.preload), stored.get("preloaded")
    section, may_differ = config.env.plain(), bool(replay.preload_differs)
    return Preload(path, replay.preload_episodes, buffer, env, section, may_differ, summary)


def _summary(episodes: list[Episode]) -> dict[str, Any]:
    digest = hashlib.sha256()
    for episode in episodes:
        for array in (
            episode.observations,
            episode.actions,
            episode.rewards,
            *episode.images.values(),
        ):
            digest.update(array.tobytes())
    steps = sum(len(episode.rewards) for episode in episodes)
    return {"episodes": len(episodes), "steps": steps, "sha256": digest.hexdigest()}


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        with blame("it cannot be read"):
            yield
    except (UserError, RunError) as error:
        raise UserError(f"replay.preload: {path}: {error}") from error


def _open(path: Path) -> Recording:
    if RunFolder(path).is_run():
        return open_run(path)
    for folder in (path / "data", path, *[path.parent] * path.is_file()):
        if (folder / METADATA).is_file():
            return open_minari(folder)
    raise UserError(
        "there is neither a run nor a Minari data set here; "
        "`minari download ID` puts a data set at ~/.minari/datasets/ID"
    )


def _check_episode(episode: Episode, info_bytes: int) -> None:
    if fault := why_unlearnable(episode):
        raise UserError(f"it holds {fault}")
    if info_bytes and not episode.infos:
        raise UserError(
            "it holds no infos, and this environment's compute_reward reads them; "
            "record them, or train with replay.her=none"
        )
    if info_bytes:
        infos.as_rows(episode.infos, info_bytes)


def _pays_alike(buffer: Buffer, episode: Episode) -> bool:
    if not (hindsight := buffer.hindsight):
        return True
    rows, _ = buffer.rows_of(episode)
    computed = hindsight.reward(hindsight.achieved(rows), hindsight.desired(rows), rows.info)
    # A step on the very edge of a sparse reward may fall on the other side in float32.
    return bool(np.isclose(computed, rows.reward, rtol=1e-3, atol=1e-4).mean() >= 0.9)
