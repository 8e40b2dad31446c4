"""PyTorch's weights as Flax variables, and back. families.py has each network's names."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError, safe_open

from holdover.core.modules import fields_of
from holdover.core.task import Variables
from holdover.data.files import some
from holdover.errors import UserError, blame
from holdover.models.classifier import Classifier
from holdover.models.families import FAMILIES, PIECE, Family, Rules, Tensors, length
from holdover.models.weights_file import FIELDS, FOLDED, WEIGHTS, read_weights, refusal

Key = tuple[str, ...]  # collection, layers, leaf

SEEN = "seen"  # in an export's metadata, hashes of the images that trained or chose the model
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TORCH_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
WRAPPERS = re.compile(r"^((module|_orig_mod|model)\.)+")  # DataParallel, compile and Lightning
_HEAD = "params", "head", "kernel"


@dataclass(frozen=True, eq=False)
class Pretrained:
    """Weights, the network that they fit, and the input that they expect.

    Args:
        model: Has the shape that was found in the file. Without a head there, `num_classes` is 0.
        variables: `params`, and PyTorch's running statistics in `batch_stats`; all float32.
        mean, std: By channel. The network takes (pixels in 0..1 - mean) / std.
    """

    model: Classifier
    variables: Variables
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def name(self) -> str:
        """The option of `model=` that the weights are for."""
        return next(name for name, own in FAMILIES.items() if own.network is type(self.model))

    def for_channels(self, channels: int) -> Self:
        """For grey images, the first kernel is summed over the colours."""
        if channels == len(self.mean):
            return self
        if channels != 1:
            raise UserError(
                f"model.pretrained: the weights take {len(self.mean)} channels, "
                f"and the images have {channels}"
            )
        values = flatten_dict(self.variables)
        first = ("params", *FAMILIES[self.name].first_layer, "kernel")
        values[first] = values[first].sum(axis=2, keepdims=True)
        mean, std = (float(np.mean(self.mean)),), (float(np.mean(self.std)),)
        return replace(self, variables=unflatten_dict(values), mean=mean, std=std)


def load_pretrained(source: str | Path) -> Pretrained:
    """Reads a hub id such as timm/resnet18.a1_in1k, a safetensors file, or a folder with one."""
    tensors, config = read_weights(source)
    family, tensors = _recognised(tensors, source)
    _refuse_variants(family, config, source)
    if "Dinov2ForImageClassification" in str(config.get("architectures")):
        # That head also reads the patches' mean, so it is of no use here.
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("head.")}
    with blame(f"model.pretrained={source}"):
        model, inputs = _nearest(family, tensors, config)
        shapes = _shapes(model, inputs)
    names = {key: _torch_name(family, key) for key in shapes}
    expected = {names[key]: _torch_shape(shape) for key, shape in shapes.items()}
    tensors = {
        name: tensor[..., 0, 0] if tensor.shape == (*expected.get(name, ()), 1, 1) else tensor
        for name, tensor in tensors.items()
    }
    if faults := _faults(tensors, expected):
        wanted = f"a {family.title} with {_settings(model)}"
        raise refusal(source, f"the tensors do not make {wanted}; {faults}")
    variables = unflatten_dict({key: _from_torch(tensors[name]) for key, name in names.items()})
    if FOLDED in config:
        with blame(f"model.pretrained={source}: its {FOLDED}"):
            mean, std = (np.array(config[FOLDED][key], "f4") for key in ("mean", "std"))
            variables["params"]["head"] = _rescaled(
                variables["params"]["head"], -mean / std, 1 / std
            )
    return Pretrained(model, variables, *_input_statistics(config, inputs, source))


def hashes_in(source: str | Path) -> str | None:
    """The entry `SEEN` of a local file that `holdover export` wrote."""
    path = Path(source).expanduser()
    path = path / WEIGHTS if path.is_dir() else path
    # `load_pretrained` explains a file that cannot be read.
    with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
        return (file.metadata() or {}).get(SEEN)
    return None


def graft(pretrained: Pretrained, fresh: Variables) -> Variables:
    """A new network's variables with the pretrained values in them.

    The head stays as it is where its shape differs. So do the layers of a kind that the weights
    do not have, such as a UNet's decoder.
    """
    values, targets = flatten_dict(pretrained.variables), flatten_dict(fresh)
    if _HEAD in values and values[_HEAD].shape != targets[_HEAD].shape:
        values = {key: value for key, value in values.items() if key[1] != "head"}
    kinds = {key[1].rstrip("0123456789_") for key in values}
    values |= {key: x for key, x in targets.items() if key[1].rstrip("0123456789_") not in kinds}
    if jax.tree.map(np.shape, values) != jax.tree.map(np.shape, targets):
        raise UserError(
            f"model.pretrained: the weights need {_settings(pretrained.model)}, "
            f"and images of {len(pretrained.mean)} channels"
        )
    return unflatten_dict({key: jnp.array(value) for key, value in values.items()})


def as_torch(variables: Variables) -> tuple[Tensors, dict[str, Any]] | None:
    """A network's `state_dict` and the metadata of its shape, or None if it has no family.

    A regressor's `targets` go into its head, which then answers in the targets' own units.
    """
    values = {key: np.asarray(value) for key, value in flatten_dict(variables).items()}
    scale = {
        key[2]: values.pop(key) for key in list(values) if key[:2] == ("batch_stats", "targets")
    }
    if scale and _HEAD in values:
        head = _rescaled(variables["params"]["head"], **scale)
        values |= {("params", "head", leaf): value for leaf, value in head.items()}
    for family in FAMILIES.values():
        tensors = {_torch_name(family, key): _to_torch(value) for key, value in values.items()}
        if not _telltales(family, tensors):
            continue
        # No shape depends on the number of heads, and one head divides any width.
        model, inputs = _nearest(family, tensors, {FIELDS: {"heads": 1}})
        if _shapes(model, inputs) != {key: value.shape for key, value in values.items()}:
            continue
        fields = family.measure(tensors, {})
        if pattern := family.as_1x1(fields):
            tensors |= {n: x[..., None, None] for n, x in tensors.items() if re.search(pattern, n)}
        norms = [n.removesuffix("running_var") for n in tensors if n.endswith("running_var")]
        tensors |= {f"{norm}num_batches_tracked": np.zeros((), np.int64) for norm in norms}
        return tensors, family.described(fields) | ({FOLDED: scale} if scale else {})
    return None


def _rescaled(head: Tensors, mean: np.ndarray, std: np.ndarray) -> Tensors:
    """The dense layer that gives `mean + std * head(x)`."""
    return {
        "kernel": np.asarray(head["kernel"] * std),
        "bias": np.asarray(head["bias"] * std + mean),
    }


def _recognised(tensors: Tensors, source: str | Path) -> tuple[Family, Tensors]:
    """The family whose names most of the tensors have, and the tensors under those names."""
    candidates = []
    for family in FAMILIES.values():
        names = {
            name: _rewritten(WRAPPERS.sub("", name), family.from_transformers) for name in tensors
        }
        candidates.append((family, {new: tensors[old] for old, new in names.items() if new}))
    family, renamed = max(candidates, key=lambda candidate: _telltales(*candidate))
    if not _telltales(family, renamed):
        raise refusal(
            source,
            f"its tensors ({some(sorted(tensors), 3) or 'none'}) do not have the names of a "
            "ResNet, a ConvNeXt or a ViT, in timm or in the transformers library",
        )
    for name in [name for name in renamed if name.endswith(f"{PIECE}0")]:
        pieces = sorted(other for other in renamed if other.startswith(name[:-1]))
        with blame(f"model.pretrained={source}: the pieces of {name[:-2]}"):
            renamed[name[:-2]] = np.concatenate([renamed.pop(piece) for piece in pieces])
    return family, renamed


def _telltales(family: Family, names: Collection[str]) -> int:
    return sum(re.match(family.telltale, name) is not None for name in names)


def _refuse_variants(family: Family, config: Mapping[str, Any], source: str | Path) -> None:
    """Some, such as the anti-aliased ResNets, have the same tensors and compute otherwise."""
    named = config.get("architecture")
    if named is not None and not re.fullmatch(family.architectures, str(named)):
        raise refusal(source, f"this is a {named}; choose a plain {family.title}")
    for key, plain in family.plain.items():
        if config.get(key, plain) != plain:
            fault = f"its config.json sets {key}={config[key]}"
            raise refusal(source, f"{fault}; choose a plain {family.title}")


def _nearest(family: Family, tensors: Tensors, config: Mapping[str, Any]) -> tuple[Classifier, int]:
    """The network that is nearest to the tensors, and the number of channels that it takes."""
    head = (_torch_name(family, ("params", "head", leaf)) for leaf in ("kernel", "bias"))
    first = _torch_name(family, ("params", *family.first_layer, "kernel"))
    fields = family.measure(tensors, config)
    fields |= {key: x for key, x in config.get(FIELDS, {}).items() if key in fields}
    model = family.network(length(tensors, 0, *head, default=0), **fields)
    return model, length(tensors, 1, first, default=3)


def _settings(model: Classifier) -> str:
    """The keys that give this network, as a user would type them."""
    fields = fields_of(model).items()
    shape = {key: x for key, x in fields if key not in ("num_classes", "dtype", "frozen")}
    typed = {key: str(list(x) if isinstance(x, tuple) else x) for key, x in shape.items()}
    return " ".join(f"model.{key}={x.replace(' ', '').lower()}" for key, x in typed.items())


def _faults(tensors: Tensors, expected: Mapping[str, tuple[int, ...]]) -> str:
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
    return "; ".join(f"{kind}: {some(sorted(names), 3)}" for kind, names in faults.items() if names)


@lru_cache(maxsize=16)
def _shapes(model: Classifier, channels: int) -> dict[Key, tuple[int, ...]]:
    side = model.allowed_side(32)
    images = jax.ShapeDtypeStruct((1, side, side, channels), jnp.float32)
    method = None if model.num_classes else "features"
    variables = jax.eval_shape(lambda x: model.init(jax.random.key(0), x, method=method), images)
    return {key: leaf.shape for key, leaf in flatten_dict(variables).items()}


def _torch_name(family: Family, key: Key) -> str:
    _, *layers, leaf = key
    joined = ".".join([*layers, TORCH_LEAVES.get(leaf, leaf)])
    return _rewritten(re.sub(r"_(?=\d)", ".", joined), family.renamed)


def _rewritten(name: str, rules: Rules) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def _torch_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return _to_torch(np.broadcast_to(0, shape)).shape


def _from_torch(tensor: np.ndarray) -> np.ndarray:
    """PyTorch's kernels are (outputs, inputs, *window), and Flax's (*window, inputs, outputs)."""
    axes = {2: (1, 0), 4: (2, 3, 1, 0)}.get(tensor.ndim, range(tensor.ndim))
    return np.ascontiguousarray(tensor.transpose(*axes), np.float32)


def _to_torch(tensor: np.ndarray) -> np.ndarray:
    return tensor.transpose(*{2: (1, 0), 4: (3, 2, 0, 1)}.get(tensor.ndim, range(tensor.ndim)))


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
