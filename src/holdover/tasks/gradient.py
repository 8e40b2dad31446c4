"""A Task that descends one loss on batches. Every built-in image task is one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import jax
import numpy as np

from holdover.config.common import RunConfig
from holdover.config.optimization import Plateau
from holdover.config.parts import Part
from holdover.config.schema import Count, Decay
from holdover.core.clock import Clock
from holdover.core.jaxprs import constants_of
from holdover.core.task import IterationLog, Results, State, Task, Variables, Workload, averaged
from holdover.core.team import Team, check_shares
from holdover.errors import RunError, UserError, blame
from holdover.machine import devices
from holdover.machine.distributed import siblings_by_process
from holdover.optimizers import kernels
from holdover.runs.metrics import is_time
from holdover.tasks.gradient_parts import ShapeCheck, part_of
from holdover.tasks.gradient_step import (
    GradientStep,
    Loss,
    Placement,
    compiled_start,
    compiled_step,
)
from holdover.tasks.spec import Context, Setup

_VALUES_PER_ITERATION = 2**20  # An iteration then takes about as long, whatever a batch's size.
_MOST_STEPS_PER_ITERATION = 50


class GradientConfig(RunConfig):
    """The keys of a `gradient_task`, beside those of every run.

    Attributes:
        devices: How many share each batch. By default as many as divide it evenly.
        ema: The decay of a moving average of the variables, or None to keep none.
        accumulate: How many batches make one update, from the mean of their gradients.
    """

    devices: Count | None = None
    ema: Decay | None = None
    accumulate: Count = 1

    watches_val_loss: ClassVar[bool] = True
    divides_batches: ClassVar[bool] = True


def gradient_task(
    config: GradientConfig,
    context: Context,
    *,
    init: Callable[[int], Variables],
    batch: Callable[..., Any],
    loss: Loss,
    evaluate: Callable[[Variables, bool], Results],
    steps_per_epoch: int,
    trainable: tuple[str, ...] | None = None,
    rates: Mapping[str, float] | None = None,
    **about: Any,
) -> Setup:
    """Trains by gradient descent, with the run's optimiser, schedule, EMA and devices.

    The step is traced here on shapes alone, so that a faulty loss is found before a run exists.

    Args:
        config: The run's config.
        context: As `TaskSpec.build` got it.
        init: From a seed to the model's first variables.
        batch: From the number of a step to its arrays, each with `batch_size` rows. It must give
            the same batch whenever it is called, so draw it with `seed_for`. One with an argument
            `part` that has no default gets the slice of those rows that this process needs, and
            gives only them. All parts of a batch need one shape.
        loss: From (variables, batch, key) to the mean loss, the collections that the forward pass
            has changed, and a dict of extras to log. Equal losses share their compiled code. One
            with an argument `step` gets the number of updates so far.
        evaluate: From (variables, final) to what `Task.evaluate` returns. The variables are the
            averaged ones where there is an EMA.
        steps_per_epoch: How many batches make an epoch.
        trainable: The top-level layers that learn. By default all do.
        rates: For some top-level layers, a factor on the learning rate.
        about: Passed on to Setup, such as `model` and `description`.
    """
    updates_per_epoch, team = -(-steps_per_epoch // config.accumulate), context.team
    config, placement = config.with_lengths(updates_per_epoch), placement_for(config, team)
    factors, steps_per_epoch = tuple((rates or {}).items()), updates_per_epoch * config.accumulate
    optimizer = replace(context.optimizer(config), factors=factors, accumulate=config.accumulate)
    plateau = config.schedule if isinstance(config.schedule, Plateau) else None
    step = GradientStep(loss, optimizer, placement, config.ema, trainable, plateau)
    part_for = partial(part_of, batch, config.batch_size, count=team.count)
    with blame("model or loss"):
        batch = part_for(team.index)
        first_batch = placement.of_batch(batch(0))
        shapes = jax.eval_shape(lambda: init(config.seed))
        constants = _trace(step, shapes, first_batch)
    _check_weight_decay(config, shapes["params"])
    batch_values = jax.tree.leaves(first_batch)[0].size
    length = min(max(_VALUES_PER_ITERATION // batch_values, 1), _MOST_STEPS_PER_ITERATION)
    check = ShapeCheck(team, part_for) if team.count > 1 else None
    task = GradientTask(
        step, config.seed, steps_per_epoch, length, init, batch, evaluate, constants, team, check
    )
    return Setup(task, config, devices=placement.state.num_devices, processes=team.count, **about)


def placement_for(config: GradientConfig, team: Team) -> Placement:
    """By default, across as many devices as share a batch evenly, and as many in each process."""
    present = siblings_by_process() if team.count > 1 else [devices.siblings()]
    most, batch_size = team.count * min(map(len, present)), config.batch_size
    check_shares(team.count, batch_size=batch_size, devices=config.devices or 0)
    possible = range(team.count, most + 1, team.count)
    count = config.devices or max(n for n in possible if batch_size % n == 0)
    if count > most:
        raise UserError(f"devices: JAX sees {most}, not {count}; lower it")
    if batch_size % count:
        raise UserError(f"batch_size: {batch_size} is no multiple of devices={count}; change one")
    return Placement.across([device for own in present for device in own[: count // team.count]])


@dataclass(frozen=True)
class GradientTask(Task):
    """An iteration is a few batches, and never runs past the end of an epoch."""

    step: GradientStep
    seed: int
    steps_per_epoch: int
    steps_per_iteration: int
    first_variables: Callable[[int], Variables]
    batch: Callable[[int], Any]
    score: Callable[[Variables, bool], Results]
    constants: tuple[Any, ...] = field(default=(), compare=False)  # the arrays that the step reads
    team: Team = field(default_factory=Team, compare=False)
    check: ShapeCheck | None = field(default=None, compare=False)

    @property
    def iterations_per_epoch(self) -> int:
        return -(-self.steps_per_epoch // self.steps_per_iteration)

    def init(self, seed: int) -> State:
        return compiled_start(self.step)(self.first_variables(seed))

    def advance(self, state: State, clock: Clock) -> tuple[State, IterationLog]:
        step, placement, logs = compiled_step(self.step), self.step.placement, []
        first = int(state.trainer["step"])
        left = self.steps_per_epoch - first % self.steps_per_epoch
        if self.step.plateau and first and left == self.steps_per_epoch:
            state = self._after_validation(state, self.step.plateau)
        state = placement.of_state(state)
        for number in range(first, first + min(self.steps_per_iteration, left)):
            rows = self.batch(number)
            call = self.check.step_for(self.step, number, rows) if self.check else step
            state, logged, lr = call(state, placement.of_batch(rows), np.uint32(self.seed))
            logs.append(logged)
        logs = jax.device_get(logs)
        if first == 0 and not np.isfinite(logs[0]["train_loss"]):
            raise RunError(
                "train_loss is not finite on the first batch, before anything was learned; look "
                "for the cause in the loss, the model or the data, and not in the learning rate"
            )
        totals = {n: (np.sum([log[n] for log in logs], dtype=float), len(logs)) for n in logs[0]}
        updates = (number + 1) // self.step.optimizer.accumulate
        return placement.own_copy(state), IterationLog({"step": updates, **lr}, totals)

    def evaluate(self, model: Variables, *, final: bool) -> Results:
        # The variables are brought to one device as `load` has them, so that `eval` agrees.
        return self.score(jax.device_put(jax.device_get(averaged(model))), final)

    def workload(self, state: State) -> Workload:
        placement, batch = self.step.placement, jax.tree.map(np.array, self.batch(0))
        on_device = jax.device_put(state, placement.state), jax.device_put(batch, placement.batch)
        return Workload(compiled_step(self.step), (*on_device, np.uint32(self.seed)), batch)

    def _after_validation(self, state: State, plateau: Plateau) -> State:
        """The model is scored here too, so that `eval.every` has no effect on the rate."""

        def val_loss() -> float:
            loss = self.evaluate(state.model, final=False).get("val_loss")
            if loss is None:
                raise UserError(
                    "schedule=plateau watches val_loss, which the task's `evaluate` lacks"
                )
            return np.asarray(loss).item()

        loss = self.team.from_leader(val_loss)
        _, cuts = plateau.cutter().update({}, state.trainer["plateau"], value=np.float32(loss))
        return state.replace(trainer=state.trainer | {"plateau": cuts})


def _check_weight_decay(config: GradientConfig, params: Variables) -> None:
    if isinstance(config.optimizer, Part) or "optimizer.weight_decay" not in config.typed:
        return
    if config.optimizer.weight_decay and not any(jax.tree.leaves(kernels(params))):
        raise UserError(
            "optimizer.weight_decay has no effect, because no parameter of this model is called "
            "`kernel`; name its weights so, or pass an optimiser such as optax.adamw"
        )


def _trace(step: GradientStep, variables: Variables, batch: Any) -> tuple[Any, ...]:
    """Checks the step on shapes, and returns the arrays that it has closed over."""

    def placed(leaf: Any) -> Any:  # With the sharding of training, training reuses this trace.
        return leaf.update(sharding=step.placement.state)

    state = jax.tree.map(placed, jax.eval_shape(step.start, variables))
    traced = compiled_step(step).trace(state, batch, np.uint32(0))
    for name in traced.out_info[1]:
        if name in ("epoch", "step", "lr") or name.startswith(("val_", "test_")) or is_time(name):
            raise UserError(f"loss: it logs the extra `{name}`, which is taken; rename it")
    return tuple(constants_of(traced.jaxpr))
