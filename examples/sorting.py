"""A whole task: a small transformer learns to sort a sequence of digits.

holdover train --config-dir examples experiment=sorting
"""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from pydantic import PositiveInt

from holdover import tasks

DIGITS = 10


class SortingConfig(tasks.GradientConfig):
    length: PositiveInt = 6
    width: PositiveInt = 32
    test_cases: PositiveInt = 500


class Sorter(nn.Module):
    width: int

    @nn.compact
    def __call__(self, digits: jax.Array) -> jax.Array:
        places = self.param("places", nn.initializers.normal(1.0), (digits.shape[-1], self.width))
        # Each place of the output reads the digits as a set, since their order does not matter.
        queries = jax.numpy.broadcast_to(places, (*digits.shape, self.width))
        x = queries + nn.MultiHeadAttention(2)(queries, nn.Embed(DIGITS, self.width)(digits))
        return nn.Dense(DIGITS)(nn.gelu(nn.Dense(4 * self.width)(nn.LayerNorm()(x))))


@dataclass(frozen=True)  # Equal losses share their compiled code, so further seeds start at once.
class SortingLoss:
    model: Sorter

    def __call__(self, variables: Any, digits: jax.Array, key: jax.Array) -> Any:
        logits, labels = self.model.apply(variables, digits), digits.sort()
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        return loss, {}, {"train_accuracy": logits.argmax(-1) == labels}


def build(config: SortingConfig, context: tasks.Context) -> tasks.Setup:
    model = Sorter(config.width)
    forward = jax.jit(model.apply)

    def draw(seed: int, count: int) -> np.ndarray:
        return np.random.default_rng(seed).integers(DIGITS, size=(count, config.length))

    def evaluate(variables: Any, final: bool) -> dict[str, Any]:
        results = {}
        for split in ("val", "test") if final else ("val",):
            digits = draw(tasks.seed_for(0, split), config.test_cases)
            logits, labels = forward(variables, digits), np.sort(digits)
            results[f"{split}_sorted"] = np.mean((np.argmax(logits, -1) == labels).all(-1))
            results[split] = tasks.Predictions(logits, labels)
        return results

    return tasks.gradient_task(
        config,
        context,
        init=lambda seed: jax.jit(model.init)(tasks.key_for(seed, "init"), draw(0, 1)),
        batch=lambda step: draw(tasks.seed_for(config.seed, "batch", step), config.batch_size),
        loss=SortingLoss(model),
        evaluate=evaluate,
        steps_per_epoch=200,
        model=model,
        description=f"a transformer that sorts {config.length} digits",
    )


class SortingRun(tasks.Run):
    def inference(self) -> tasks.Inference:
        """This is all that `holdover export` needs to write an ONNX file."""
        model = Sorter(self.config.width)
        return tasks.Inference(
            lambda variables, digits: {"logits": model.apply(variables, digits)},
            examples=np.random.default_rng(0).integers(DIGITS, size=(4, self.config.length)),
            input="digits",
        )


TASK = tasks.TaskSpec(
    config=SortingConfig,
    build=build,
    run=SortingRun,
    metrics=(tasks.Metric("val_sorted", higher_is_better=True),),
    eval_keys=("test_cases",),
)
