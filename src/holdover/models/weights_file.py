"""Finds and reads the safetensors file that `model.pretrained` names."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from holdover.errors import UserError
from holdover.formats.text import read_text

WEIGHTS, CONFIG, PREPROCESSOR = "model.safetensors", "config.json", "preprocessor_config.json"
FOLDED = "folded_into_fc"  # in a regressor's export, the targets' mean and std
FIELDS = "model"  # in an export, those of the network's fields that no tensor shows
PICKLE_SUFFIXES = {".pt", ".pth", ".bin", ".ckpt", ".pkl", ".tar"}
PICKLE_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def refusal(source: str | Path, problem: str) -> UserError:
    return UserError(f"model.pretrained={source}: {problem}")


def read_weights(source: str | Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The tensors of a file, folder or hub id, and the config that it may have."""
    path = Path(source).expanduser()
    if path.is_file():
        weights, beside = path, path.parent.joinpath
    elif path.is_dir():
        if not (path / WEIGHTS).is_file():
            raise refusal(source, f"this folder has no {WEIGHTS}; name a safetensors file")
        weights, beside = path / WEIGHTS, path.joinpath
    elif is_hub_id(source):
        weights = _download(str(source))
        beside = partial(_download_config, str(source), weights.parent)
    else:
        raise refusal(
            source,
            f"there is no file {path.absolute()}; "
            "name a safetensors file, or a hub id such as timm/resnet18.a1_in1k",
        )
    return _tensors(weights, source), _exported_config(weights) or _published_config(beside, source)


def _published_config(beside: Callable[[str], Path], source: str | Path) -> dict[str, Any]:
    """What timm or the transformers library saves beside the weights."""
    config = _config(beside(CONFIG), source)
    # The transformers library keeps the input's mean and std in a file of their own.
    if "model_type" in config:
        inputs = _config(beside(PREPROCESSOR), source)
        config |= {
            key: inputs[f"image_{key}"] for key in ("mean", "std") if f"image_{key}" in inputs
        }
        if inputs.get("do_normalize") is False:
            config |= {"mean": [0], "std": [1]}
    return config


def is_hub_id(source: str | Path) -> bool:
    """Whether it has the form `owner/name`, without the extension of a weights file."""
    is_pair = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(source), re.ASCII) is not None
    is_file = Path(source).suffix.lower() in {".safetensors", *PICKLE_SUFFIXES}
    return isinstance(source, str) and is_pair and not is_file


def _download(hub_id: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise refusal(
            hub_id, "a hub id needs the hub client: pip install 'holdover[hub]', or name a file"
        ) from None
    try:
        return Path(hf_hub_download(hub_id, WEIGHTS))
    except Exception as error:  # The client, its HTTP library or the system may raise it.
        raise refusal(
            hub_id,
            f"it is no local file, and the hub gave no {WEIGHTS} for this id ({_reason(error)})",
        ) from error


def _download_config(hub_id: str, folder: Path, name: str) -> Path:
    """Where the hub has no such file, the result is a path in `folder` that does not exist."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        return Path(hf_hub_download(hub_id, name))
    except Exception as error:
        # The client raises a kind of EntryNotFoundError also when it is offline. Its cache then
        # tells whether the hub has ever answered that there is no such file.
        if isinstance(error, errors.LocalEntryNotFoundError):
            is_absent = try_to_load_from_cache(hub_id, name) is not None
        else:
            is_absent = isinstance(error, errors.EntryNotFoundError)
        if is_absent:
            return folder / name
        raise refusal(
            hub_id,
            f"its {name}, which says how to normalise the input, is not cached and cannot be "
            f"fetched ({_reason(error)}); run this once where the hub can be reached",
        ) from error


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def _tensors(path: Path, source: str | Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file:
            start = file.read(4)
        return load_file(path)
    except OSError as error:
        raise refusal(source, f"the file cannot be read ({error})") from error
    except (SafetensorError, TypeError) as error:
        if start.startswith(PICKLE_STARTS) or path.suffix.lower() in PICKLE_SUFFIXES:
            raise refusal(
                source,
                "this is a pickle, and loading one can run code; convert it with "
                "safetensors.torch.save_file(torch.load(PATH, weights_only=True), 'w.safetensors')",
            ) from None
        raise refusal(source, f"this is not a whole safetensors file ({error})") from error


def _exported_config(path: Path) -> dict[str, Any]:
    """A file from `holdover export` says itself how to normalise the input."""
    with safe_open(path, "numpy") as file:
        entries = file.metadata() or {}
    with suppress(KeyError, ValueError):
        return {
            key: json.loads(entries[key])
            for key in {"mean", "std", *entries.keys() & {FOLDED, FIELDS}}
        }
    return {}


def _config(path: Path, source: str | Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path))) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise refusal(source, f"its {path.name} is not a JSON object ({error})") from error
