"""Writing an export. A file replaces an older one only after it has passed its check."""

import json
import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from holdover.core.task import Variables
from holdover.errors import RunError, UserError, blame
from holdover.export.inference import Inference, Weights
from holdover.report.outputs import writing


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
