"""Grad-CAM (Selvaraju et al. 2017, arXiv:1610.02391), for any Linen network with feature maps."""

import itertools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Int

from holdover.core.task import Variables
from holdover.errors import UserError
from holdover.layers import Normalizer
from holdover.models.classifier import Images
from holdover.models.small import StripCRNN
from holdover.models.vit import ViT


def grad_cam(
    model: nn.Module, variables: Variables, images: Images, chosen: Int[Array, " batch"]
) -> Float[Array, "batch rows columns"]:
    """How much each cell of the last feature map raises each image's `chosen` output."""
    network = getattr(model, "network", model)
    if isinstance(network, StripCRNN):
        raise UserError(
            "Grad-CAM needs a feature map of the whole image, and a crnn's are of strips"
        )

    def is_candidate(layer: nn.Module, output: Any) -> bool:
        if isinstance(network, ViT):  # After this layer, only the class token has any effect.
            return layer.path == (network.parts[-2], "norm1")
        is_map = getattr(output, "ndim", 0) == 4 and max(output.shape[1:3]) > 1
        return is_map and len(output) == len(images) and not isinstance(layer, Normalizer)

    def forward(nudges: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        """The chosen outputs' sum, and the candidates by number, with the nudges added to those."""
        # Only what is sown gets out of `nn.remat`. A new name makes `nn.jit` trace again.
        collection, numbers = "nudged" if nudges else "maps", map(str, itertools.count())

        def nudge(method: Callable[..., Any], inputs: Any, named: Any, context: Any) -> Any:
            output = method(*inputs, **named)
            if context.method_name == "__call__" and is_candidate(context.module, output):
                output += nudges.get(number := next(numbers), 0)
                context.module.sow(collection, number, output)
            return output

        with nn.intercept_methods(nudge):
            both: Any = model.apply(variables, images, mutable=collection)
        outputs, sown = both
        maps = {path[-1]: own for path, (own,) in flatten_dict(sown).items()}
        return jnp.take_along_axis(outputs, chosen[:, None], 1).sum(), maps

    shapes = jax.eval_shape(forward, {})[1]
    if not shapes:
        raise UserError("Grad-CAM needs a Linen layer that gives a feature map, and there is none")
    last = max(shapes, key=int)
    gradients, maps = jax.grad(forward, has_aux=True)({last: jnp.zeros_like(shapes[last])})
    gradient, activation = gradients[last].astype(jnp.float32), maps[last].astype(jnp.float32)
    if isinstance(network, ViT):
        grid = len(images), images.shape[1] // network.patch, -1, network.width
        gradient, activation = gradient[:, 1:].reshape(grid), activation[:, 1:].reshape(grid)
    return nn.relu((gradient.mean((1, 2), keepdims=True) * activation).sum(-1))
