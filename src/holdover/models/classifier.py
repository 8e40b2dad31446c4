"""What the image classifiers have in common."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from holdover.errors import UserError

Images = Float[Array, "batch height width channels"]
Features = Float[Array, "batch features"]

# Flax's `xavier_normal` is a truncated Gaussian; this one is not.
gaussian_xavier = nn.initializers.variance_scaling(1.0, "fan_avg", "normal")


class Classifier(nn.Module):
    """A backbone, `features`, under one dense layer, `head`.

    Args:
        num_classes: The number of logits.
        dtype: The type that the backbone computes in. Parameters, statistics, features and logits
            are float32.
    """

    num_classes: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.head = nn.Dense(self.num_classes, kernel_init=gaussian_xavier)

    def __call__(self, images: Images, train: bool = False) -> Float[Array, "batch classes"]:
        return self.head(self.features(images, train))

    def features(self, images: Images, train: bool = False) -> Features:
        """The input of the head."""
        raise NotImplementedError

    def _checked(self, images: Images, smallest: int) -> Images:
        """The images in the compute type, if they have at least `smallest` pixels a side."""
        name = type(self).__name__
        if images.ndim != 4:
            raise UserError(
                f"{name} takes images of shape (batch, height, width, channels), not {images.shape}"
            )
        height, width = images.shape[1:3]
        if min(height, width) < smallest:
            raise UserError(
                f"data.size: {name} needs images of at least {smallest}x{smallest} pixels, "
                f"and these are {height}x{width}; set data.size={smallest} or more"
            )
        return jnp.asarray(images, self.dtype)
