"""What a task says about its model, and writing that as a file that has passed its check."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from safetensors.numpy import load_file, save

from holdover.core.task import Variables
from holdover.errors import RunError, UserError, blame
from holdover.report.outputs import writing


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


def export_onnx(inference: Inference, variables: Variables, path: Path, **metadata: Any) -> float:
    """Returns the largest difference between ONNX Runtime's outputs and JAX's."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise UserError("an .onnx file needs onnx and onnxruntime: pip install 'holdover[onnx]'")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # The check must send no usage data.
    from holdover.export import onnx_model

    entries = _as_json({**metadata, **inference.metadata})
    with writing(path) as draft:
        return onnx_model.write(inference, variables, entries, draft)


def export_safetensors(weights: Weights, path: Path, **metadata: Any) -> float:
    """Returns 0, since the tensors must read back with the same bits."""
    # The library writes an array's memory as it lies, so a transposed view must be copied first.
    tensors = {name: np.asarray(value, order="C") for name, value in weights.tensors.items()}
    entries = _as_json({**metadata, **weights.metadata})
    with writing(path) as draft:
        draft.write_bytes(save(tensors, entries))
        found = load_file(draft)
        if any(found[name].tobytes() != value.tobytes() for name, value in tensors.items()):
            raise RunError(f"{path} does not read back as it was written, so nothing was exported")
    return 0.0


def _as_json(metadata: Mapping[str, Any]) -> dict[str, str]:
    """Both formats keep only text, so each value is one JSON document."""
    with blame("the export's metadata"):
        return {
            str(key): json.dumps(value, default=lambda array: array.tolist())
            for key, value in metadata.items()
        }
