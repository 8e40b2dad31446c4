"""What a task says about its model, so that the model can leave as a file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jax import Array
from jax.typing import ArrayLike

from holdover.core.task import Variables


@dataclass(frozen=True)
class Inference:
    """The pass that an ONNX file computes. `Run.inference` returns it.

    Args:
        function: Takes the run's variables and one batch, and returns the outputs by name, in the
            order that the file will have. Each row must be computed apart from the others.
        examples: A batch of a few plausible inputs. They give the input's shape and type, and the
            file is checked on them. For several inputs it is a dict of batches by name, and the
            function gets such a dict.
        input: The name of a lone input.
        metadata: What a reader needs beside the numbers, such as class names, as plain data.
    """

    function: Callable[[Variables, Any], Mapping[str, Array]]
    examples: ArrayLike | Mapping[str, ArrayLike]
    input: str = "input"
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Weights:
    """What a safetensors file holds. `Run.weights` returns it.

    Args:
        tensors: The parameters and buffers, by name.
        metadata: What a reader needs beside the numbers, as plain data.
    """

    tensors: Mapping[str, ArrayLike]
    metadata: Mapping[str, Any] = field(default_factory=dict)
