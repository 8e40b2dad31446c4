"""From a sweep's command line to the overrides and the config of each of its jobs."""

import functools
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from holdover.api.training import Recorded
from holdover.config import user_code
from holdover.config.compose import (
    PRIMARY,
    for_hydra,
    is_group,
    make_hydra,
    one_line_errors,
    parse,
    plain,
    resolving,
)
from holdover.config.objects import key_of
from holdover.config.schema import S, validate
from holdover.errors import UserError
from holdover.sweeps.choices import COMMAND_LINE, Choices
from holdover.sweeps.grid import first_line, grid
from holdover.sweeps.lacking import lacking_keys
from holdover.sweeps.launchers import hydra_for_sweeps, launcher_of
from holdover.sweeps.plan import Job, SweepPlan, folder_fault
from holdover.tasks.lookup import spec_of
from holdover.tasks.spec import recorders_of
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
        self,
        overrides: Sequence[str],
        config_dir: Path | None,
        choices: Choices = COMMAND_LINE,
        *,
        trust: bool = True,
    ) -> None:
        for text in overrides:
            if (key := parse(text, sweep=True).key_or_group) in choices.named:
                raise UserError(
                    f"{text} would have no effect beside {key}=...; leave it out, or list "
                    f"that option among the choices, as in {key}=['NAME', yours]"
                )
        if trust:
            user_code.allow_imports_from(config_dir, Path.cwd())
        self.overrides, self.config_dir, self.trust = list(overrides), config_dir, trust
        self.choices = choices
        self.hydra = hydra_for_sweeps(config_dir)
        with one_line_errors():
            lines = for_hydra(overrides, self.hydra, sweep=True)
            self.config = self.hydra.compose_config(PRIMARY, lines, RunMode.MULTIRUN)
        self._parse = functools.cache(functools.partial(parse, sweep=True))
        self._templates: dict[tuple[str, ...], tuple[DictConfig, list[str]]] = {}
        self._shared: dict[str, Any] = {}
        self._warned_of: set[str] = set()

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
        """The names of any objects, and the command line without Hydra's own settings."""
        return [*self.choices.overrides(), *unresolved(self.config.hydra.overrides.task)]

    @property
    def run_dir(self) -> str | None:
        """The sweep's folder, if the user has named it. Known once a job has been composed."""
        return self._shared["run_dir"]

    def grid(self) -> list[list[str]]:
        """The overrides of each job. An option does not run again for a key that it lacks."""
        jobs, shortened = [], set()
        for lines in grid(self.arguments):
            kept = self.applicable(lines)
            if tuple(kept) not in shortened:
                jobs.append(kept)
            if kept != lines:
                shortened.add(tuple(kept))
        return jobs

    def applicable(self, lines: Sequence[str]) -> list[str]:
        """A job's overrides, less the keys that its options lack and other swept options have."""
        options = tuple(line for line in lines if self._key(line) in self._swept_groups)
        lacking = self._lacking_keys.get(options, ())
        return [line for line in lines if self._key(line) not in lacking]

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
            varied = [line for line in lines if self._key(line) not in fixed]
            job, recorded = self._job(lines, number, " ".join(map(self._words, varied)))
            recorded.refuse_idle_keys(self._settings_in(lines))
            for section in job.objects.keys() - self._warned_of:
                recorded.warn_of_lost_recipe(section, self.config_dir)
                self._warned_of.add(section)
            jobs.append(job)
        return jobs

    def on_seeds(
        self, choices: Sequence[Sequence[str]], lowest: Any, count: int, first: int = 0
    ) -> list[Job]:
        """Each choice on the lowest seed, then each on the next, and so on."""
        if type(lowest) is not int:
            raise UserError(f"seed: must be a whole number, not {lowest!r}")
        unseeded = [[x for x in lines if self._key(x) != "seed"] for lines in choices]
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

    def _key(self, line: str) -> str:
        return self._parse(line).key_or_group

    def _settings_in(self, lines: Sequence[str]) -> list[str]:
        return [key for key in map(self._key, lines) if key not in self.choices.named]

    def _names_in(self, lines: Sequence[str]) -> dict[str, str]:
        """By its argument, the name of each choice from Python."""
        ours = (each for each in map(self._parse, lines) if each.key_or_group in self.choices.named)
        return {each.key_or_group: str(each.value()) for each in ours}

    def _words(self, line: str) -> str:
        """An override as a label shows it."""
        return "".join(map("=".join, self._names_in([line]).items())) or line.lstrip("+")

    @functools.cached_property
    def _swept_groups(self) -> dict[str, Override]:
        swept = {item.key_or_group: item for item in self.arguments if item.is_sweep_override()}
        parts = {*self.choices.named, *(key for key in swept if key.endswith("._target_"))}
        return {
            key: item for key, item in swept.items() if key in parts or is_group(self.hydra, key)
        }

    @functools.cached_property
    def _lacking_keys(self) -> dict[tuple[str, ...], set[str]]:
        """For each choice of options from the swept groups, the given keys that it lacks.

        A key that all of them lack is a mistake, so it stays in for the schema to refuse.
        """
        if not self._swept_groups:
            return {}
        lacking = {}
        for options in grid([*self._swept_groups.values()]):
            chosen = dict(zip(self._swept_groups, options, strict=True))
            lines = [chosen.get(item.key_or_group) or first_line(item) for item in self.arguments]
            lacking[tuple(options)] = self._lacking_in(lines)
        mistakes = set.intersection(*lacking.values())
        return {options: keys - mistakes for options, keys in lacking.items()}

    def _lacking_in(self, lines: list[str]) -> set[str]:
        """A section names only the first key that it does not know, so the search repeats."""
        (job, recorded), keys = self._job(lines, 0, ""), self._settings_in(lines)
        user_code.require_trust(job.config, Path("the sweep"), trust=self.trust)
        found = lacking_keys(job, keys) | {*recorded.idle_keys(keys)}
        rest = [line for line in lines if self._key(line) not in found]
        return found | self._lacking_in(rest) if found else set()

    def _job(self, lines: Sequence[str], number: int, label: str) -> tuple[Job, Recorded]:
        names = self._names_in(lines)
        chosen, objects = self.choices.chosen(names), self.choices.objects(names)
        options = [f"{key}={option}" for key, option in chosen.items() if isinstance(option, str)]
        settings = [line for line in lines if self._key(line) not in names]
        with one_line_errors():
            composed = self._composed([*for_hydra(options, self.hydra), *settings], label)
        about, rule = composed.hydra.job, composed.hydra.job.config.override_dirname
        named = sorted(each for each in lines if self._key(each) not in rule.exclude_keys)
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
        entries = plain(composed, self.hydra) | {"run_dir": None}
        recorded = Recorded(entries, entries, {})
        if names:
            user_code.require_trust(entries, Path("the sweep"), trust=self.trust)
            recorders = recorders_of(spec_of(entries, objects))
            names = {key_of(key, recorders, chosen[key]): name for key, name in names.items()}
            recorded = Recorded.of(entries, objects)
        job = Job(folder=folder, label=label, config=recorded.config, choices=names)
        return job.having(objects=objects), recorded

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
            or is_group(self.hydra, item.key_or_group)
            or any(
                (key.startswith(other) or other.startswith(key))
                and not is_group(self.hydra, other[:-1])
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
