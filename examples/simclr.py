"""A whole image task: SimCLR (Chen et al. 2020) learns features from images without labels.

holdover train --config-dir examples experiment=simclr run_dir=runs/simclr
holdover train experiment=digits init_from=runs/simclr
"""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from holdover import tasks, vision

WIDTH, TEMPERATURE = 128, 0.2


class Projected(vision.Normalized):
    """The network's own head is the first layer of the projection, and this adds the second."""

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        return nn.Dense(WIDTH, name="projection")(nn.relu(super().__call__(images, train)))


def contrast(z: jax.Array) -> jax.Array:
    """Each of 2n views must pick the other view of its image from among the rest."""
    z = z * jax.lax.rsqrt((z**2).sum(-1, keepdims=True) + 1e-12)
    logits = jnp.where(jnp.eye(len(z)), -1e9, z @ z.T / TEMPERATURE)
    partners = jnp.roll(jnp.arange(len(z)), len(z) // 2)
    return optax.softmax_cross_entropy_with_integer_labels(logits, partners).mean()


def build(config: vision.BackboneConfig, context: tasks.Context) -> tasks.Setup:
    pipeline = vision.Pipeline(config, context, labelled=False)
    model, augment = pipeline.network(WIDTH, wrapper=Projected), pipeline.augmentation()

    def views(images: jax.Array, key: jax.Array) -> jax.Array:
        return augment(jnp.concatenate([images, images]), key)

    def loss(variables: Any, batch: vision.Batch, key: jax.Array) -> Any:
        images = views(batch.images, jax.random.fold_in(key, 0))
        z, changed = vision.forward_in_step(model, variables, images, key=key)
        return contrast(z), changed, {}

    @jax.jit
    def held_out_loss(variables: Any, batch: vision.Batch) -> jax.Array:
        return contrast(jnp.asarray(model.apply(variables, views(batch.images, jax.random.key(0)))))

    def score(variables: Any, split: vision.Split) -> dict[str, Any]:
        losses = map(partial(held_out_loss, variables), pipeline.batches(split))
        return {"loss": np.mean(list(losses))}

    return pipeline.setup(model, loss, score)


TASK = vision.image_spec(build=build, metrics=(tasks.Metric("val_loss", higher_is_better=False),))
