"""What a resume may change in a stored sweep, and when a stored sweep needs --trust."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from holdover.config import user_code
from holdover.config.compose import parse
from holdover.errors import UserError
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
    if setting := next(_risky_settings(plan), None):
        raise UserError(
            f"{name} may name commands to run ({setting}); if you trust it, add --trust"
        )


def needs_trust(plan: SweepPlan) -> bool:
    in_configs = any(any(user_code.references(job.config)) for job in plan.all_jobs)
    return in_configs or any(_risky_settings(plan))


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
