"""PyTorch's ResNet weights, by torchvision's or Hugging Face's names, as Flax variables."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open

from holdover.core.task import Variables
from holdover.data.files import some
from holdover.errors import UserError, blame
from holdover.models.resnet import BLOCKS, ResNet
from holdover.models.weights_file import FOLDED, WEIGHTS, read_weights, refusal

Tensors = dict[str, np.ndarray]
Key = tuple[str, ...]  # collection, layers, leaf

SEEN = "seen"  # in an export's metadata, hashes of the images that trained or chose the model
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TORCH_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
TORCH_LAYERS = {"head": "fc", "downsample_conv": "downsample.0", "downsample_bn": "downsample.1"}
WRAPPERS = re.compile(r"^((module|_orig_mod|model)\.)+")  # DataParallel, compile and Lightning
TRANSFORMERS_NAME = re.compile(
    r"(?:resnet\.)?"
    r"(?:embedder\.embedder|encoder\.stages\.(\d)\.layers\.(\d+)\.(?:shortcut|layer\.(\d)))"
    r"\.(convolution|normalization)\.(\w+)"
)
# With other values, a ResNet of the transformers library has these tensors and computes otherwise.
PLAIN_TRANSFORMERS = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}


@dataclass(frozen=True, eq=False)
class Pretrained:
    """Weights, the network that they fit, and the input that they expect.

    Args:
        model: Has the `depth`, `width`, `stem` and `num_classes` found in the file. Without `fc`
            tensors, `num_classes` is 0 and `variables` has no head.
        variables: `params`, and PyTorch's running statistics in `batch_stats`; all float32.
        mean, std: By channel. The network takes (pixels in 0..1 - mean) / std.
    """

    model: ResNet
    variables: Variables
    mean: tuple[float, ...]
    std: tuple[float, ...]


def load_pretrained(source: str | Path, *, channels: int = 3) -> Pretrained:
    """Reads a hub id such as timm/resnet18.a1_in1k, a safetensors file, or a folder with one.

    For grey images (`channels=1`), the first kernel is summed over the colours.
    """
    tensors, config = read_weights(source)
    tensors = {
        _from_transformers(WRAPPERS.sub("", name)): tensor
        for name, tensor in tensors.items()
        if not name.endswith("num_batches_tracked")
    }
    # Some variants, such as the anti-aliased ones, have the same tensors and compute otherwise.
    if (named := config.get("architecture")) not in (None, *(f"resnet{n}" for n in BLOCKS)):
        raise refusal(source, f"this is a {named}; choose a plain ResNet-18, 34 or 50")
    if odd := [key for key, plain in PLAIN_TRANSFORMERS.items() if config.get(key, plain) != plain]:
        raise refusal(
            source, f"its config.json sets {odd[0]}={config[odd[0]]}; choose a plain ResNet"
        )
    model, inputs = _architecture(tensors, source)
    shapes = _shapes(model, inputs)
    _check(tensors, {_torch_name(key): _torch_shape(shapes[key]) for key in shapes}, model, source)
    variables = unflatten_dict({key: _from_torch(tensors[_torch_name(key)]) for key in shapes})
    if FOLDED in config:
        with blame(f"model.pretrained={source}: its {FOLDED}"):
            mean, std = (np.array(config[FOLDED][key], "f4") for key in ("mean", "std"))
            variables["params"]["head"] = _rescaled(
                variables["params"]["head"], -mean / std, 1 / std
            )
    if channels not in (1, inputs):
        raise refusal(source, f"the weights take {inputs} channels, and the images have {channels}")
    if channels != inputs:
        stem = variables["params"]["conv1"]
        stem["kernel"] = stem["kernel"].sum(axis=2, keepdims=True)
    return Pretrained(model, variables, *_input_statistics(config, channels, source))


def hashes_in(source: str | Path) -> str | None:
    """The entry `SEEN` of a local file that `holdover export` wrote."""
    path = Path(source).expanduser()
    path = path / WEIGHTS if path.is_dir() else path
    # `load_pretrained` explains a file that cannot be read.
    with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
        return (file.metadata() or {}).get(SEEN)
    return None


def graft(pretrained: Pretrained, fresh: Variables) -> Variables:
    """A new ResNet's variables with the pretrained values in them.

    The head stays as it is where its shape differs, and so does a UNet's decoder.
    """
    values, targets = flatten_dict(pretrained.variables), flatten_dict(fresh)
    head = "params", "head", "kernel"
    fits = head in values and values[head].shape == targets[head].shape
    new = ("decoder",) if fits else ("decoder", "head")
    values = {key: value for key, value in values.items() if key[1] not in new}
    values |= {key: value for key, value in targets.items() if key[1] in new}
    if jax.tree.map(np.shape, values) != jax.tree.map(np.shape, targets):
        model = pretrained.model
        raise UserError(
            f"model.pretrained: the weights need a ResNet with model.depth={model.depth} "
            f"model.width={model.width} model.stem={model.stem}, "
            f"and images of {len(pretrained.mean)} channels"
        )
    return unflatten_dict({key: jnp.array(value) for key, value in values.items()})


def as_torchvision(variables: Variables) -> tuple[Tensors, dict[str, Any]] | None:
    """torchvision's `state_dict` of a ResNet and the settings of its shape, or None for others.

    A regressor's `targets` go into its head, which then answers in the targets' own units.
    """
    values = {key: np.asarray(value) for key, value in flatten_dict(variables).items()}
    scale = {
        key[2]: values.pop(key) for key in list(values) if key[:2] == ("batch_stats", "targets")
    }
    tensors = {_torch_name(key): _to_torch(value) for key, value in values.items()}
    if not any(tensors.keys() == _names(depth) for depth in BLOCKS):
        return None
    model, _ = _architecture(tensors, "")
    norms = [name.removesuffix("running_var") for name in tensors if name.endswith("running_var")]
    tensors |= {f"{norm}num_batches_tracked": np.zeros((), np.int64) for norm in norms}
    shape = {"architecture": f"resnet{model.depth}", "width": model.width, "stem": model.stem}
    if not scale:
        return tensors, shape
    head = _rescaled(variables["params"]["head"], **scale)
    tensors |= {"fc.weight": _to_torch(head["kernel"]), "fc.bias": head["bias"]}
    return tensors, shape | {FOLDED: scale}


def _rescaled(head: Tensors, mean: np.ndarray, std: np.ndarray) -> Tensors:
    """The dense layer that gives `mean + std * head(x)`."""
    return {
        "kernel": np.asarray(head["kernel"] * std),
        "bias": np.asarray(head["bias"] * std + mean),
    }


def _from_transformers(name: str) -> str:
    """torchvision's name for a tensor of the transformers library. Other names stay as they are."""
    if not (found := TRANSFORMERS_NAME.fullmatch(name)):
        return re.sub(r"^classifier\.1\.", "fc.", name)
    stage, block, layer, kind, leaf = found.groups()
    short = "conv" if kind == "convolution" else "bn"
    if stage is None:
        return f"{short}1.{leaf}"
    inside = f"{short}{int(layer) + 1}" if layer else TORCH_LAYERS[f"downsample_{short}"]
    return f"layer{int(stage) + 1}.{block}.{inside}.{leaf}"


def _architecture(tensors: Tensors, source: str | Path) -> tuple[ResNet, int]:
    """The ResNet that is nearest to the tensors, and the number of channels that it takes."""

    def length(name: str, axis: int, default: int) -> int:
        shape = tensors[name].shape if name in tensors else ()
        return (shape[axis] if axis < len(shape) else 0) or default

    depth = min(BLOCKS, key=lambda depth: len(_names(depth) ^ tensors.keys()))
    if not _names(depth) & tensors.keys():
        raise refusal(
            source,
            f"its tensors ({some(sorted(tensors), 3) or 'none'}) do not have the names of a "
            "torchvision ResNet (conv1.weight, layer1.0.bn1.running_mean, ...) or Hugging Face's",
        )
    model = ResNet(
        num_classes=length("fc.weight", 0, default=length("fc.bias", 0, default=0)),
        depth=depth,
        width=length("bn1.weight", 0, default=length("conv1.weight", 0, default=64)),
        stem="small" if length("conv1.weight", 2, default=7) == 3 else "full",
    )
    return model, length("conv1.weight", 1, default=3)


def _check(
    tensors: Tensors, expected: dict[str, tuple[int, ...]], model: ResNet, source: str | Path
) -> None:
    found = {name: tensors[name] for name in expected if name in tensors}
    faults: dict[str, Collection[str]] = {
        "missing": expected.keys() - tensors.keys(),
        "extra": tensors.keys() - expected.keys(),
        "misshapen": [
            f"{name} is {tensor.shape} and should be {expected[name]}"
            for name, tensor in found.items()
            if tensor.shape != expected[name]
        ],
        "not finite floating-point numbers": [
            name
            for name, tensor in found.items()
            if not jnp.issubdtype(tensor.dtype, jnp.floating) or not np.isfinite(tensor).all()
        ],
    }
    if listed := [f"{kind}: {some(sorted(names), 3)}" for kind, names in faults.items() if names]:
        raise refusal(
            source,
            f"the tensors do not make a ResNet-{model.depth} of width {model.width}; "
            + "; ".join(listed),
        )


@cache
def _names(depth: int) -> set[str]:
    return {_torch_name(key) for key in _shapes(ResNet(1, depth=depth, width=1), channels=3)}


@lru_cache(maxsize=16)
def _shapes(model: ResNet, channels: int) -> dict[Key, tuple[int, ...]]:
    images = jax.ShapeDtypeStruct((1, 32, 32, channels), jnp.float32)
    method = None if model.num_classes else "features"
    variables = jax.eval_shape(lambda x: model.init(jax.random.key(0), x, method=method), images)
    return {key: leaf.shape for key, leaf in flatten_dict(variables).items()}


def _torch_name(key: Key) -> str:
    """(batch_stats, layer1_0, bn1, mean) is layer1.0.bn1.running_mean."""
    _, *layers, leaf = key
    names = [TORCH_LAYERS.get(layer, layer.replace("_", ".")) for layer in layers]
    return ".".join([*names, TORCH_LEAVES.get(leaf, leaf)])


def _torch_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*reversed(shape[-2:]), *shape[:-2])


def _from_torch(tensor: np.ndarray) -> np.ndarray:
    """PyTorch's kernels are (outputs, inputs, *window), and Flax's (*window, inputs, outputs)."""
    tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
    return np.ascontiguousarray(tensor, np.float32)


def _to_torch(tensor: np.ndarray) -> np.ndarray:
    return tensor.transpose(3, 2, 0, 1) if tensor.ndim == 4 else tensor.T


def _input_statistics(
    config: dict[str, Any], channels: int, source: str | Path
) -> list[tuple[float, ...]]:
    """The mean and std in timm's config, or ImageNet's; their averages for other channel counts."""
    try:
        expects = config.get("pretrained_cfg", config)
        mean = np.array(expects.get("mean", IMAGENET_MEAN), float)
        std = np.array(expects.get("std", IMAGENET_STD), float)
        is_valid = mean.shape == std.shape == (len(mean),) and np.isfinite(mean + std).all()
    except (AttributeError, TypeError, ValueError):
        is_valid = False
    if not is_valid or not std.size or std.min() <= 0:
        raise refusal(source, "its config.json needs one mean and one positive std a channel")
    if len(mean) != channels:
        mean, std = np.full(channels, mean.mean()), np.full(channels, std.mean())
    return [tuple(mean.tolist()), tuple(std.tolist())]
