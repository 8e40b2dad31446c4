"""What a resume may change in a stored sweep, and when it needs --trust or --changed-code."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from holdover.api.loading import open_run
from holdover.config import user_code
from holdover.config.compose import parse
from holdover.config.environment import lookups_in, revealed
from holdover.config.identity import check_training_code
from holdover.errors import RunError, UserError
from holdover.sweeps.checks import amended, naming
from holdover.sweeps.launchers import commands_in, relaunched
from holdover.sweeps.plan import Job, SweepFolder, SweepPlan

# These say where and how a job runs, and so are all that a sweep in rounds lets a resume change.
_WHERE = re.compile(r"devices?|profile|checkpoint\..*|data\.(path|labels|masks)")
# Other settings of Hydra's, and the overrides in `hydra.sweeper.params`, can make it import code.
_PLAIN_SETTING = re.compile(
    r"hydra/sweeper|hydra\.(sweeper\.(?!params)|sweep\.|job\.config\.).*|(?!hydra\b).*"
)
_RESOLVER = re.compile(r"\$\{(?![\w.]+\})")  # any ${...} but a plain reference to another key


def amend_plan(sweep: SweepFolder, plan: SweepPlan, overrides: Sequence[str]) -> SweepPlan:
    """The plan with the overrides of a resume. No stored config passes through Hydra."""
    for_launcher, changes = [], {}
    for text in overrides:
        key = parse(text).key_or_group
        if key == "hydra/launcher" or key.startswith("hydra.launcher."):
            for_launcher.append(text)
        elif plan.has_rounds and not _WHERE.fullmatch(key):
            raise UserError(
                f"resume cannot change {key} here, because the sweep's earlier rounds have "
                "decided what followed; start a new sweep"
            )
        else:
            changes[key] = text
    launcher = relaunched(plan.launcher, for_launcher)
    earlier = {parse(text).key_or_group: text for text in plan.amendments}
    amendments = list((earlier | changes).values())

    plan = plan.with_configs(lambda job: (job if job.failure else amended(job, amendments)).config)
    if "epochs" in changes:
        _refuse_shortening(sweep, plan.jobs)
    return plan.model_copy(update={"amendments": amendments, "launcher": launcher})


def require_trust(plan: SweepPlan, name: Path, *, trust: bool) -> None:
    """Refuses a plan that could run code. With trust, makes the code that it names importable."""
    if trust:
        user_code.allow_imports_from(plan.config_dir, Path.cwd())
        return
    for job in plan.all_jobs:
        user_code.require_trust(job.config, name, trust=False)
        revealed(job.config, trust=False)
    if setting := next(_risky_settings(plan), None):
        raise UserError(
            f"{name} may name commands to run ({setting}); if you trust it, add --trust"
        )


def needs_trust(plan: SweepPlan) -> bool:
    configs = (job.config for job in plan.all_jobs)
    in_configs = any(any(user_code.references(each)) or any(lookups_in(each)) for each in configs)
    return in_configs or any(_risky_settings(plan))


def refuse_changed_code(sweep: SweepFolder, plan: SweepPlan) -> None:
    """Finished jobs count too, since those that are still to run will be compared with them."""
    for job in plan.jobs:
        try:
            run, _ = open_run(sweep.run(job).path, trust=sweep.trust)
        except UserError:  # It has not started, or is damaged and says so when it is tried.
            continue
        check_training_code(run, {})


def refuse_edits(sweep: SweepFolder, plan: SweepPlan) -> None:
    """Refuses to rank jobs that ran different versions of a file, as later processes can."""
    digests: dict[str, str] = {}
    infos = [run.info() for run in map(sweep.run, plan.jobs) if run.is_run()]
    for sitting in (each for info in infos for each in (info, *info.get("resumed_on", ()))):
        for name, digest in sitting.get("code", {}).items():
            if name.endswith(".py") and digests.setdefault(name, digest) != digest:
                raise RunError(
                    f"{name} was edited while the sweep ran, so its jobs are not comparable; start "
                    "a new sweep, or resume with --changed-code if the edit changes no result"
                )


def _risky_settings(plan: SweepPlan) -> Iterator[str]:
    yield from commands_in(plan.launcher)
    if plan.search:  # Hydra composes its further trials, and config files can import modules.
        if plan.config_dir:
            yield f"--config-dir {plan.config_dir}"
        for text in plan.search.overrides:
            is_plain = _PLAIN_SETTING.fullmatch(parse(text, sweep=True).key_or_group)
            if not is_plain or _RESOLVER.search(text.replace("\\", "")):
                yield text


def _refuse_shortening(sweep: SweepFolder, jobs: Sequence[Job]) -> None:
    for job in jobs:
        done, wanted = len(sweep.run(job).rows()), job.config["epochs"]
        if done > wanted:
            with naming(job):
                raise UserError(f"epochs: the run is past {wanted}; give {done} or more")
