"""From a sweep's command line to the config of each of its jobs."""

import functools
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from holdover.config import user_code
from holdover.config.compose import (
    PRIMARY,
    for_hydra,
    make_hydra,
    one_line_errors,
    parse,
    plain,
    resolving,
)
from holdover.config.hydra_internals import group_options
from holdover.config.schema import S, validate
from holdover.errors import UserError
from holdover.sweeps.launchers import hydra_for_sweeps, launcher_of
from holdover.sweeps.plan import Job, SweepPlan, folder_fault
from holdover.trees import flatten

_HONOURED = (
    *("launcher.*", "sweeper.*", "sweep.dir", "sweep.subdir", "searchpath*", "mode"),
    *("job.name", "job.config.*", "job.override_dirname", "overrides.*", "runtime.*"),
)
_ALWAYS_OFF = ("job.chdir", "output_subdir")


class Composer:
    """Composes jobs, and sees to it that they agree on what belongs to the whole sweep.

    Hydra takes a tenth of a second to compose a config. So it composes one for each choice of
    config groups, and jobs that differ from that one only in values have those written into it.
    """

    def __init__(
        self, overrides: Sequence[str], config_dir: Path | None, *, trust: bool = True
    ) -> None:
        if trust:
            user_code.allow_imports_from(config_dir, Path.cwd())
        self.overrides, self.config_dir, self.trust = list(overrides), config_dir, trust
        self.hydra = hydra_for_sweeps(config_dir)
        with one_line_errors():
            lines = for_hydra(overrides, self.hydra, sweep=True)
            self.config = self.hydra.compose_config(PRIMARY, lines, RunMode.MULTIRUN)
        self._parse = functools.cache(functools.partial(parse, sweep=True))
        self._is_group = functools.cache(functools.partial(group_options, self.hydra))
        self._templates: dict[tuple[str, ...], tuple[DictConfig, list[str]]] = {}
        self._shared: dict[str, Any] = {}

    @property
    def sweeper(self) -> dict[str, Any]:
        """The `hydra.sweeper` section."""
        return unresolved(self.config.hydra.sweeper) if self.config.hydra.sweeper else {}

    @functools.cached_property
    def arguments(self) -> list[Override]:
        """`hydra.sweeper.params` and the command line, which wins where both give a key."""
        params = [f"{key}={value}" for key, value in (self.sweeper.get("params") or {}).items()]
        lines = [*for_hydra(params, self.hydra, sweep=True), *self.typed]
        return list({item.get_key_element(): item for item in map(self._parse, lines)}.values())

    @property
    def typed(self) -> list[str]:
        """The command line, less the overrides of Hydra's own settings."""
        return unresolved(self.config.hydra.overrides.task)

    @property
    def run_dir(self) -> str | None:
        """The sweep's folder, if the user has named it. Known once a job has been composed."""
        return self._shared["run_dir"]

    def jobs(
        self, batch: Sequence[Sequence[str]], first: int = 0, labelled: Sequence[str] = ()
    ) -> list[Job]:
        """A job for each list of overrides, numbered from `first`.

        A job's label has its swept keys, and those in `labelled`.
        """
        fixed = {item.key_or_group for item in self.arguments if not item.is_sweep_override()}
        fixed.difference_update(labelled)
        jobs = []
        for number, lines in enumerate(batch, first):
            varied = [line for line in lines if self._parse(line).key_or_group not in fixed]
            jobs.append(self._job(lines, number, " ".join(line.lstrip("+") for line in varied)))
        return jobs

    def on_seeds(
        self, choices: Sequence[Sequence[str]], lowest: Any, count: int, first: int = 0
    ) -> list[Job]:
        """Each choice on the lowest seed, then each on the next, and so on."""
        if type(lowest) is not int:
            raise UserError(f"seed: must be a whole number, not {lowest!r}")
        unseeded = [
            [x for x in lines if self._parse(x).key_or_group != "seed"] for lines in choices
        ]
        seeds = range(lowest, lowest + count)
        batch = [[*lines, f"++seed={seed}"] for seed in seeds for lines in unseeded]
        return self.jobs(batch, first, labelled=["seed"])

    def plan(self, jobs: list[Job], reserve: Sequence[Job] = (), **state: Any) -> SweepPlan:
        """The plan of a new sweep whose first round is `jobs`."""
        refuse_folders([*jobs, *reserve])
        entries = {
            "launcher": self._shared["hydra.launcher"],
            "width": len(jobs),
            "config_dir": str(self.config_dir) if self.config_dir else None,
            "amendments": [],
        }
        return SweepPlan(**entries | state, jobs=jobs, reserve=list(reserve))

    def settings(self, schema: type[S]) -> S:
        """The keys of one of our own sweepers."""
        with resolving(self.config):
            node = self.config.hydra.sweeper
            entries = {key: node[key] for key in node if key not in ("name", "params")}
        try:
            return validate(schema, entries)
        except UserError as error:
            raise UserError(f"hydra.sweeper.{error}") from error

    def _job(self, lines: Sequence[str], number: int, label: str) -> Job:
        with one_line_errors():
            composed = self._composed(lines, label)
        about, rule = composed.hydra.job, composed.hydra.job.config.override_dirname
        named = sorted(
            each for each in lines if self._parse(each).key_or_group not in rule.exclude_keys
        )
        about.num, about.id = number, str(number)
        about.override_dirname = rule.item_sep.join(
            line.removeprefix("++").replace("=", rule.kv_sep) for line in named
        )
        with resolving(composed):
            run_dirs = {str(path) for path in (composed.run_dir, composed.hydra.sweep.dir) if path}
            folder = str(composed.hydra.sweep.subdir)
        OmegaConf.copy_cache(composed, self.config)  # so that ${now:...} is one moment for all
        if len(run_dirs) > 1:
            raise UserError("run_dir and hydra.sweep.dir both name the sweep's folder; give one")
        self._agree("run_dir", min(run_dirs, default=None), "name theirs by hydra.sweep.subdir")
        self._agree("hydra.launcher", launcher_of(composed), "start a sweep for each")
        return Job(folder=folder, label=label, config=plain(composed) | {"run_dir": None})

    def _composed(self, lines: Sequence[str], label: str) -> DictConfig:
        overrides = [self._parse(line) for line in lines]
        structure = tuple(
            item.get_key_element() if self._only_sets_a_value(item, overrides) else line
            for item, line in zip(overrides, lines, strict=True)
        )
        if structure in self._templates:
            composed, earlier = self._templates[structure]
            for item, line, before in zip(overrides, lines, earlier, strict=True):
                if line != before:
                    OmegaConf.update(composed, item.key_or_group, item.value(), merge=False)
        else:
            composed = self.hydra.config_loader.load_sweep_config(self.config, list(lines))
            _refuse_unused(composed)
            if unresolved(composed.hydra.sweeper) != self.sweeper:
                raise UserError(
                    f"hydra.sweeper: a swept option cannot set it ({label}); sweep it alone"
                )
        self._templates[structure] = composed, list(lines)
        return composed

    def _only_sets_a_value(self, item: Override, overrides: Sequence[Override]) -> bool:
        """Whether its whole effect is to replace one value that no other override touches."""
        key = f"{item.key_or_group}."
        others = [f"{other.key_or_group}." for other in overrides if other is not item]
        return not (
            item.is_delete()
            or item.is_hydra_override()
            or isinstance(item.value(), dict)
            or self._is_group(item.key_or_group)
            or any(
                (key.startswith(other) or other.startswith(key)) and not self._is_group(other[:-1])
                for other in others
            )
        )

    def _agree(self, key: str, value: object, advice: str) -> None:
        if self._shared.setdefault(key, value) != value:
            raise UserError(f"{key} is for the whole sweep, but differs between jobs; {advice}")


def refuse_folders(jobs: Sequence[Job]) -> None:
    if fault := folder_fault(jobs):
        raise UserError(f"hydra.sweep.subdir: {fault}; try '${{hydra.job.num}}'")


def unresolved(node: Any) -> Any:
    """Plain data, with each `${...}` left as it is."""
    return OmegaConf.to_container(node, resolve=False)


def _refuse_unused(composed: DictConfig) -> None:
    """Hydra's logs, callbacks and working folders have no part in a run, so none may be set."""
    defaults = _default_settings()
    for key, value in flatten(unresolved(composed.hydra)).items():
        honoured = any(fnmatch(key, pattern) for pattern in _HONOURED)
        if not (honoured or value == defaults.get(key) or (key in _ALWAYS_OFF and not value)):
            raise UserError(
                f"hydra.{key} would have no effect; a sweep reads hydra.sweep, hydra.sweeper and "
                "hydra.launcher, and its jobs keep your working folder and environment"
            )


@functools.cache
def _default_settings() -> dict[str, Any]:
    composed = make_hydra(None).compose_config(PRIMARY, [], RunMode.RUN)
    return flatten(unresolved(composed.hydra))
