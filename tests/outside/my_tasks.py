"""A user's own task on the bare Task interface, with nothing to compile, and parts for it."""

import jax.numpy as jnp
import numpy as np

import holdover
from holdover import tasks


class WalkConfig(tasks.RunConfig):
    errors: tuple[float, ...] = (5, 4, 3, 2, 1, 0, 0, 0, 0, 0)  # at each place of the walk
    width: int = 2


class Walk(tasks.Task):
    """Its weights grow by 1 an epoch, and the first of them says which error it has."""

    iterations_per_epoch = 2

    def __init__(self, config):
        self.config = config

    def init(self, seed):
        params = {
            "place": {"w": jnp.zeros(1)},
            "wide": {"w": jnp.full(self.config.width, seed % 97.0)},
        }
        return tasks.State({"params": params}, {"step": jnp.int32(0)})

    def advance(self, state, clock):
        params = {name: {"w": layer["w"] + 0.5} for name, layer in state.model["params"].items()}
        step = state.trainer["step"] + 1
        log = tasks.IterationLog({"step": step}, {"pace": (step, 1)})
        return tasks.State({"params": params}, {"step": step}), log

    def evaluate(self, model, *, final):
        place = float(model["params"]["place"]["w"][0])
        error = self.config.errors[int(place) - 1]
        results = {"val_error": error, "val": tasks.Predictions(np.array([place]), np.array([3.0]))}
        return results | ({"test_error": error + 10} if final else {})


WALK = tasks.TaskSpec(
    config=WalkConfig,
    build=lambda config, context: tasks.Setup(Walk(config), config),
    metrics=(tasks.Metric("val_error", higher_is_better=False),),
)


def distance(outputs, labels, power=1):
    return np.abs(outputs - labels).sum() ** power


def stop_after(state, row, epoch):
    if row["epoch"] == epoch:
        raise holdover.StopTraining("far enough")


class Rewind:
    """Puts the walker back at the start every so many epochs."""

    def __init__(self, every):
        self.every = every

    def __call__(self, state, row, fresh, history):
        row["seen"] = len(history)
        return state.replace(model=fresh().model) if row["epoch"] % self.every == 0 else None
