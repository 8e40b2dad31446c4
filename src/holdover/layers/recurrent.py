"""Darknet's recurrent layers. The state is passed in and returned; None starts it at zero."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from holdover.core.ranges import COUNT
from holdover.layers.unit import Norm, Unit


class GRU(nn.Module):
    """h' = z h + (1 - z) f(U x + W (r h)), where the gates z and r are sigmoid(U x + W h).

    Args:
        features: The size of the state h, which is also the output.
        tanh: Makes f the usual tanh. Darknet's default is the sigmoid.
        norm: Makes a layer, such as `BatchNorm`, to follow each of the six linear maps.
    """

    features: int
    tanh: bool = False
    norm: Norm | None = None

    def __post_init__(self) -> None:
        COUNT.check("GRU: ", features=self.features)
        super().__post_init__()

    def __call__(
        self,
        inputs: Float[Array, "batch time inputs"],
        state: Float[Array, "batch features"] | None = None,
        train: bool = False,
    ) -> tuple[Float[Array, "batch time features"], Float[Array, "batch features"]]:
        """Runs over a sequence, and returns the output of each step and the last state.

        Args:
            inputs: The sequences, with time as the second axis.
            state: The state after the previous piece of the sequence, or None for zeros.
            train: Whether `norm` is in training mode.
        """
        if state is None:
            state = jnp.zeros((len(inputs), self.features), inputs.dtype)
        carried = ["batch_stats"] if train and self.norm and not self.is_initializing() else []
        scan = nn.scan(
            lambda module, h, x: (module._step(h, x, train),) * 2,
            variable_broadcast=nn.DenyList(carried),
            variable_carry=carried,
            split_rngs={"params": False},
            in_axes=1,
            out_axes=1,
        )
        state, outputs = scan(self, state, inputs)
        return outputs, state

    @nn.compact
    def _step(self, h: Array, x: Array, train: bool) -> Array:
        def both(gate: str, state: Array) -> Array:
            return sum(  # type: ignore[return-value]
                Unit(self.features, norm=self.norm, name=f"{source}_{gate}")(value, train)
                for source, value in (("input", x), ("state", state))
            )

        z, r = (jax.nn.sigmoid(both(gate, h)) for gate in "zr")
        activation = jnp.tanh if self.tanh else jax.nn.sigmoid
        return z * h + (1 - z) * activation(both("h", r * h))


class CRNN(nn.Module):
    """h' = A(conv x) + A(conv h), and y = A(conv h'), with 3x3 convolutions that keep the size.

    Args:
        hidden: The channels of the state.
        features: The channels of the output.
        activation: A, by its Darknet name.
        shortcut: Adds h to h'.
        norm: Makes a layer, such as `BatchNorm`, to follow each convolution.
    """

    hidden: int
    features: int
    activation: str = "logistic"
    shortcut: bool = False
    norm: Norm | None = None

    def __post_init__(self) -> None:
        COUNT.check("CRNN: ", hidden=self.hidden, features=self.features)
        super().__post_init__()

    @nn.compact
    def __call__(
        self,
        inputs: Float[Array, "batch time height width inputs"],
        state: Float[Array, "batch height width hidden"] | None = None,
        train: bool = False,
    ) -> tuple[Float[Array, "batch time height width features"], Array]:
        """Runs over a sequence, and returns the output of each step and the last state.

        Args:
            inputs: The sequences, with time as the second axis.
            state: The state after the previous piece of the sequence, or None for zeros.
            train: Whether `norm` is in training mode.
        """
        widths = {"input": self.hidden, "state": self.hidden, "output": self.features}
        from_input, from_state, to_output = (
            Unit(width, self.activation, self.norm, size=3, padding=1, name=name)
            for name, width in widths.items()
        )
        if state is None:
            state = jnp.zeros((len(inputs), *inputs.shape[2:4], self.hidden), inputs.dtype)
        outputs = []
        # The loop is unrolled, because convolutions inside a scan are very slow on the CPU.
        for x in jnp.unstack(inputs, axis=1):
            change = from_input(x, train) + from_state(state, train)
            state = state + change if self.shortcut else change
            outputs.append(to_output(state, train))
        return jnp.stack(outputs, axis=1), state
