"""From observations to one vector each: the normaliser, the encoders of images, and the memory."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from holdover.core import modules
from holdover.errors import UserError
from holdover.layers import Normalizer
from holdover.rl.algorithm import Batch
from holdover.rl.envs.spaces import Image, Observation, Spaces
from holdover.rl.networks import CNN, Template, copy_of


class Encoder(nn.Module):
    """All of a `Perception` that has parameters."""

    images: tuple[Image, ...]
    template: Template
    memory_size: int

    def setup(self) -> None:
        self.image = [copy_of(self.template.module, parent=None) for _ in self.images]
        if self.memory_size:
            self.memory = nn.RNN(nn.GRUCell(self.memory_size, parent=None), return_carry=True)

    def features(self, images: dict[str, Array]) -> list[Float[Array, "*batch _"]]:
        found = []
        for image, module in zip(self.images, self.image, strict=True):
            pixels = image.channels_last(images[image.key])
            features = modules.call(module, pixels, train=False)
            if jnp.shape(features)[:1] != pixels.shape[:1]:
                raise UserError(
                    f"agent.encoder must return one array with a row for each of its "
                    f"{len(pixels)} images, not {jax.tree.map(jnp.shape, features)}"
                )
            batch = images[image.key].shape[: -len(image.shape)]
            found.append(features.reshape(*batch, -1).astype(jnp.float32))
        return found

    def states(self, inputs: Float[Array, "batch steps _"], first: Array) -> Array:
        return self.memory(inputs, initial_carry=first)[1]

    def restarting(self, inputs: Array, stored: Array, starts: Array) -> Array:
        """Like `states`, but where an episode `starts`, it goes on from the `stored` state."""

        def step(cell: nn.Module, state: Array, given: tuple[Array, ...]) -> tuple[Array, Array]:
            inputs, stored, starts = given
            return cell(jnp.where(starts[:, None], stored, state), inputs)

        shared = {"variable_broadcast": "params", "split_rngs": {"params": False}}
        scan = nn.scan(step, in_axes=1, out_axes=1, **shared)  # type: ignore[arg-type]
        return scan(self.memory.cell, stored[:, 0], (inputs, stored, starts))[1]


class Perception(nn.Module):
    """The base of an agent's model. It makes one vector of each observation, for dense layers.

    That vector joins the observation's own, normalised, the features of each image, and any memory.
    Their parameters lie under `encoder`.

    Args:
        spaces: The environment's spaces.
        normalize: Whether an observation's vector is standardised by its running statistics.
        image_encoder: The module of which each image gets a copy.
        memory_size: The size of the recurrent state, or 0 for none.
    """

    spaces: Spaces
    normalize: bool
    image_encoder: Template
    memory_size: int

    @staticmethod
    def fields_for(agent: Any) -> tuple[Spaces, bool, Template, int]:
        """These four fields, from the settings that an `agent` has under the config's keys."""
        if agent.encoder is not None and not agent.spaces.images:
            raise UserError(
                "agent.encoder has no effect, because no observation is an image: a Box of uint8 "
                "from 0 to 255, of at least 8 by 8; leave it out"
            )
        template = Template.of(agent.encoder or CNN(), None, agent.dtype or "float32", "encoder")
        return agent.spaces, agent.normalize, template, agent.memory_size if agent.memory else 0

    def setup(self) -> None:
        self.normalizer = Normalizer(min_std=0.01, clip=5.0)
        self.encoder = Encoder(self.spaces.images, self.image_encoder, self.memory_size)

    def inputs(self, observation: Observation) -> Float[Array, "*batch features"]:
        """The vector of an `observation`, or those of a batch, without any memory."""
        vector, images = self.spaces.parted(observation)
        own = [] if vector is None else [self.normalizer(vector) if self.normalize else vector]
        return jnp.concatenate(own + self.encoder.features(images), -1) if images else own[0]

    def perceive(
        self, observation: Observation, memory: Array | None = None, previous: Array | None = None
    ) -> tuple[Array, Array | None]:
        """The vector of one `observation`, and the next memory.

        Args:
            observation: As `act` gets it.
            memory: The recurrent state so far. None stands for an episode's start.
            previous: The last action, as a vector.
        """
        inputs = self.inputs(observation)
        if not self.memory_size:
            return inputs, None
        batch = inputs.shape[:-1]
        memory = jnp.zeros((*batch, self.memory_size)) if memory is None else memory
        previous = jnp.zeros((*batch, self.spaces.action_size)) if previous is None else previous
        step = jnp.concatenate([inputs, previous], -1)[..., None, :]
        memory = self.encoder.states(step, memory)[..., 0, :]
        return jnp.concatenate([inputs, memory], -1), memory

    def encode(self, batch: Batch) -> Batch:
        """The `batch` with vectors for its observations. The next ones pass no gradient."""
        if self.memory_size:
            now, then = self._unrolled(batch) if batch.truncated is None else self._played(batch)
        else:
            now, then = self.inputs(batch.observation), self.inputs(batch.next_observation)
        return batch._replace(observation=now, next_observation=jax.lax.stop_gradient(then))

    def observe(self, vectors: Array, weights: Array) -> None:
        """Shows the normaliser the `vectors` of observations, each with one of the `weights`."""
        if self.normalize:
            self.normalizer.update(vectors, weights)

    def _played(self, batch: Batch) -> tuple[Array, Array]:
        """The steps of a rollout follow one another across the ends of episodes."""
        assert batch.memory is not None
        inputs = self.inputs(batch.observation)
        stored, previous = jnp.split(batch.memory, [self.memory_size], -1)
        starts = jnp.roll(batch.ended, 1, axis=1)
        states = self.encoder.restarting(jnp.concatenate([inputs, previous], -1), stored, starts)
        then, _ = self.perceive(batch.next_observation, states, self.spaces.as_vector(batch.action))
        return jnp.concatenate([inputs, states], -1), then

    def _unrolled(self, batch: Batch) -> tuple[Array, Array]:
        """One pass over each window and the observation after it gives both."""
        assert batch.valid is not None
        assert batch.memory is not None
        count, length = batch.valid.shape
        # From a window's first invalid step on, its last `next_observation` is what was seen.
        positions = jnp.where(batch.valid, jnp.arange(length)[None], length)
        positions = jnp.concatenate([positions, jnp.full((count, 1), length)], 1)
        both = jax.tree.map(
            lambda now, then: jnp.concatenate([now, then[:, -1:]], 1),
            batch.observation,
            batch.next_observation,
        )
        inputs = jnp.take_along_axis(self.inputs(both), positions[..., None], 1)
        first, before = jnp.split(batch.memory[:, :1], [self.memory_size], -1)
        previous = jnp.concatenate([before, self.spaces.as_vector(batch.action)], 1)
        states = self.encoder.states(jnp.concatenate([inputs, previous], -1), first[:, 0])
        vectors = jnp.concatenate([inputs, states], -1)
        if batch.steps is None:
            return vectors[:, :-1], vectors[:, 1:]
        ends = jnp.arange(length)[None] + batch.steps
        return vectors[:, :-1], jnp.take_along_axis(vectors, ends[..., None], 1, mode="clip")
