"""From a plain config to a task on its device, with the plan for the loop."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax

from holdover.api.init_from import open_source, plan_transfer, source_folder
from holdover.api.precision import faster_precision
from holdover.config import identity
from holdover.config.common import NOT_DIVISIBLE
from holdover.config.environment import concealed, revealed
from holdover.config.hooks import build_callbacks, build_metrics
from holdover.config.objects import Objects
from holdover.config.schema import validate
from holdover.core.plan import Callback, Plan
from holdover.core.team import Team
from holdover.errors import UserError, blame
from holdover.machine import devices
from holdover.machine.devices import Precision
from holdover.machine.process import thread_count
from holdover.runs.provenance import provenance
from holdover.tasks.lookup import spec_of
from holdover.tasks.spec import Context, Setup, TaskSpec, best_by
from holdover.trees import flatten


class Prepared(NamedTuple):
    setup: Setup
    plan: Plan
    machine: dict[str, Any]  # as run.json describes it
    stored: dict[str, Any]  # the config as config.yaml holds it


@contextmanager
def prepared(
    spec: TaskSpec,
    entries: dict[str, Any],
    context: Context,
    *,
    jobs: int = 1,
    threads: int | None = None,
    callbacks: Sequence[Callback] = (),
) -> Iterator[Prepared]:
    """Inside the block, JAX computes on the run's device. `callbacks` run after the config's."""
    config = validate(spec.config, revealed(entries))
    if spec.build is None:
        raise UserError(f"task={config.task} is for imported models, and cannot be trained")
    parts = identity.own_parts(entries, context.objects)
    threads = threads or config.threads
    if context.team.count > 1:  # XLA compiles for a number of threads, and all need one program.
        threads = min(context.team.gather(threads or thread_count()))
    with (
        identity.running(parts),
        devices.computing(
            config.device,
            threads=threads,
            deterministic=config.deterministic,
            matmul_precision=config.matmul_precision,
        ) as device,
    ):
        hooks = build_callbacks(config.callbacks, context.objects)
        hooks |= {f"the sweep's callback {n}": callback for n, callback in enumerate(callbacks)}
        ranking, metrics = best_by(spec, config), build_metrics(config.metrics, context.objects)
        source = source_folder(config) if config.init_from and not context.folder else None
        context = replace(context, source=source, selected=bool(callbacks))
        with blame("task"), identity.importing(parts, entries) as imported:
            setup = _in_its_precision(spec, config, context, device)
        plan = Plan(
            seed=config.seed,
            epochs=config.epochs,
            best_by=ranking,
            is_chosen=bool(config.best_by),
            eval_every=config.eval.every,
            checkpoint_every=config.checkpoint.every,
            keep=config.checkpoint.keep,
            early_stop=config.early_stop,
            goal=setup.goal,
            profile=config.profile,
            metrics=metrics,
            callbacks=hooks,
        )
        used = devices.describe(device, setup.devices)
        used += f" in {setup.processes} processes" * (setup.processes > 1)
        machine = provenance(device=used, threads=thread_count(), jobs=jobs)
        machine |= {"matmul_precision": devices.matmul_precision()}
        machine |= {"code": identity.code_of(parts, entries, imported), "imported": imported}
        with closing(setup.task):
            ready = Prepared(setup, plan, machine, concealed(setup.config.plain(), like=entries))
            if context.team.count > 1:
                _check_agreement(context.team, spec, ready)
            yield ready


def _in_its_precision(spec: TaskSpec, config: Any, context: Context, device: Any) -> Setup:
    """Builds the task. The leader settles `auto` for all processes, on tasks of its own."""

    def alone(precision: Precision) -> Setup:
        undivided = {"distributed": False, "devices": None} if context.team.count > 1 else {}
        trial = config.for_timing().model_copy(update={"precision": precision, **undivided})
        return _built(spec, trial, replace(context, team=Team()))

    def choose() -> Precision:
        if config.precision != "auto":
            return config.precision
        return faster_precision(device, partial(spec.faster_precision, config, context), alone)

    chosen = context.team.from_leader(choose)
    if config.precision == "auto":  # Any other stays, for `_check_agreement` to compare.
        config = config.model_copy(update={"precision": chosen})
    return _built(spec, config, context)


def _built(spec: TaskSpec, config: Any, context: Context) -> Setup:
    """A task that fits its device."""
    assert spec.build
    setup = spec.build(config, context)
    if not isinstance(setup, Setup):
        raise UserError(f"task: its build must return a holdover.tasks.Setup, not {setup!r}")
    # A user's `init` that computes with NumPy has no shapes until it has run.
    with suppress(jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        devices.check_fits(jax.eval_shape(lambda: setup.task.init(0)))
    return setup


def _check_agreement(team: Team, spec: TaskSpec, ready: Prepared) -> None:
    """Processes that were started with other settings would train nonsense together, unnoticed."""
    if ready.setup.processes != team.count:
        raise UserError(NOT_DIVISIBLE)
    settings = flatten(ready.stored)
    for key in "run_dir", "device", "threads", *spec.resume_keys:
        settings.pop(key, None)
    facts = settings | {
        "the data": ready.setup.fingerprint,
        "the code": ready.machine["code"],
        "the device": ready.machine["device"],
        "the version of JAX": ready.machine["versions"]["jax"],
    }
    first, *others = team.gather({key: ascii(value) for key, value in facts.items()})
    for index, other in enumerate(others, 1):
        for key in (key for key in first | other if first.get(key) != other.get(key)):
            raise UserError(
                f"distributed: {key} differs between process 0 and process {index}; "
                "start all with the same command, files and installation"
            )


def resolved(entries: dict[str, Any], objects: Objects, **for_the_check: Any) -> dict[str, Any]:
    """Finds a new run's mistakes without making it, and returns the config that it would store.

    `for_the_check` replaces keys only while the task is built, such as `device="cpu"`.
    """
    spec = spec_of(entries, objects)
    config = validate(spec.config, revealed(entries))
    if "device" in for_the_check and config.precision == "auto":
        for_the_check["precision"] = "fp32"  # Only the run's own device can settle it.
    with prepared(spec, entries | for_the_check, Context(objects)) as ready:
        if config.init_from:
            plan_transfer(ready.setup, open_source(config))
        return ready.stored | {key: getattr(config, key) for key in for_the_check}
