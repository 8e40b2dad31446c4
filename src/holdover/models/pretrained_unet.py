"""A UNet2DModel that diffusers has saved, with its scheduler, as a UNet and its parameters."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from holdover.core.task import Variables
from holdover.data.files import some
from holdover.diffusion import NoiseSchedule
from holdover.errors import blame
from holdover.formats.text import read_text
from holdover.models.unet import UNet, Variant
from holdover.models.weights_file import is_hub_id, read_weights, refusal

_WEIGHTS, _SCHEDULER = "diffusion_pytorch_model.safetensors", "scheduler_config.json"
# A pipeline keeps its parts in folders of their own, and an older one keeps them at its top.
_FILES = [top + name for top in ("", "unet/") for name in (_WEIGHTS, "config.json")]
_FILES += [_SCHEDULER, f"scheduler/{_SCHEDULER}"]
# With other values, the model computes something that the UNet here does not.
_PLAIN = {
    "_class_name": "UNet2DModel",
    "act_fn": "silu",
    "add_attention": True,
    "attn_norm_num_groups": None,
    "center_input_sample": False,
    "class_embed_type": None,
    "downsample_type": "conv",
    "mid_block_scale_factor": 1,
    "mid_block_type": "UNetMidBlock2D",
    "num_class_embeds": None,
    "resnet_time_scale_shift": "default",
    "time_embedding_dim": None,
    "time_embedding_type": "positional",
    "upsample_type": "conv",
}
_CURVES = {"squaredcos_cap_v2": "cosine"} | {n: n for n in ("linear", "scaled_linear", "sigmoid")}
_PREDICTIONS = {"epsilon": "epsilon", "v_prediction": "v", "sample": "sample"}
_OLD_ATTENTION = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
_LAYERS = {
    "stem": "conv_in",
    "time0": "time_embedding.linear_1",
    "time1": "time_embedding.linear_2",
    "middle0": "mid_block.resnets.0",
    "attention": "mid_block.attentions.0",
    "middle1": "mid_block.resnets.1",
    "norm": "conv_norm_out",
    "head": "conv_out",
}
_INNER_LAYERS = {
    "context": "time_emb_proj",
    "shortcut": "conv_shortcut",
    "norm": "group_norm",
    "query": "to_q",
    "key": "to_k",
    "value": "to_v",
    "out": "to_out.0",
}


@dataclass(frozen=True, eq=False)
class PretrainedUNet:
    """`shape` is that of the images that it was trained on, with pixels from -1 to 1."""

    network: UNet
    params: Variables
    shape: tuple[int, int, int]
    noise: NoiseSchedule
    prediction: str


def load_unet(source: str) -> PretrainedUNet:
    """Reads a hub id such as google/ddpm-cifar10-32, or the folder of a saved pipeline."""
    folder = _folder(source)
    weights, scheduler = (_find(folder, name, source) for name in (_WEIGHTS, _SCHEDULER))
    tensors, config = read_weights(weights)
    with blame(f"model.pretrained={source}: its config.json"):
        network, shape = _architecture(config, source)
        blank = jnp.zeros((1, *shape)), jnp.zeros(1, int)
        shapes = jax.eval_shape(network.init, jax.random.key(0), *blank)["params"]
    with blame(f"model.pretrained={source}: its {_SCHEDULER}"):
        noise, prediction = _process(json.loads(read_text(scheduler)), source)
    params = _params(tensors, shapes, len(network.widths), source)
    return PretrainedUNet(network, params, shape, noise, prediction)


def graft_unet(pretrained: PretrainedUNet, fresh: Variables) -> Variables:
    """What a condition adds starts at zero, so at first the network is the pretrained one."""
    taken, params = flatten_dict(pretrained.params), {}
    for key, leaf in flatten_dict(fresh).items():
        value = taken.get(key, np.zeros(leaf.shape, np.float32))
        missing = np.subtract(leaf.shape, value.shape)
        params[key] = jnp.array(np.pad(value, [(0, count) for count in missing]))
    return unflatten_dict(params)


def _folder(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_dir():
        return path
    if path.exists() or not is_hub_id(source):
        raise refusal(
            source, "name a pipeline's folder, or a hub id such as google/ddpm-cifar10-32"
        )
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise refusal(
            source, "a hub id needs the hub client: pip install 'holdover[hub]'"
        ) from None
    with blame(f"model.pretrained={source}: it is no local folder, and the hub did not give it"):
        return Path(snapshot_download(source, allow_patterns=_FILES))


def _find(folder: Path, name: str, source: str) -> Path:
    for path in (folder / file for file in _FILES if file.endswith(name)):
        if path.is_file():
            return path
    raise refusal(source, f"it has no {name}; write one with the pipeline's save_pretrained")


def _architecture(config: dict[str, Any], source: str) -> tuple[UNet, tuple[int, int, int]]:
    """The defaults are diffusers', which an older config leaves out."""
    for key, plain in _PLAIN.items():
        if config.get(key, plain) != plain:
            raise refusal(source, f"its {key} is {config[key]}, and only {plain} can be imported")
    down, up, channels = config["down_block_types"], config["up_block_types"], config["in_channels"]
    mirrored = [name.replace("Down", "Up") for name in reversed(down)]
    if up != mirrored or not set(down) <= {"DownBlock2D", "AttnDownBlock2D"}:
        raise refusal(source, "only DownBlock2D and AttnDownBlock2D, mirrored, can be imported")
    if channels not in (1, 3) or config["out_channels"] != channels:
        raise refusal(source, "it must map 1 or 3 channels to as many: no latents, no variances")
    variant = Variant(
        groups=config.get("norm_num_groups", 32),
        epsilon=config.get("norm_eps", 1e-5),
        head_width=config.get("attention_head_dim", 8),
        cosines_first=config.get("flip_sin_to_cos", True),
        frequency_shift=config.get("freq_shift", 0),
        halving_padding=config.get("downsample_padding", 1),
    )
    attention = tuple(level for level, name in enumerate(down) if name.startswith("Attn"))
    widths, blocks = tuple(config["block_out_channels"]), config["layers_per_block"]
    height, width = np.broadcast_to(config["sample_size"], 2).tolist()
    return UNet(0, widths, blocks, attention, variant), (height, width, channels)


def _process(config: dict[str, Any], source: str) -> tuple[NoiseSchedule, str]:
    curve, prediction = config.get("beta_schedule"), config.get("prediction_type", "epsilon")
    if curve not in _CURVES or config.get("trained_betas") or prediction not in _PREDICTIONS:
        raise refusal(
            source,
            f"its scheduler needs a beta_schedule of {', '.join(_CURVES)}, no trained_betas, "
            f"and a prediction_type of {', '.join(_PREDICTIONS)}",
        )
    betas = config["beta_start"], config["beta_end"]
    zero: Any = config.get("rescale_betas_zero_snr", False)
    kind: Any = _CURVES[curve]
    noise = NoiseSchedule(kind, config["num_train_timesteps"], *betas, zero_terminal_snr=zero)
    return noise, _PREDICTIONS[prediction]


def _params(tensors: dict[str, np.ndarray], shapes: Variables, levels: int, source: str) -> Any:
    renamed = {
        ".".join(_OLD_ATTENTION.get(part, part) for part in name.split(".")): tensor
        for name, tensor in tensors.items()
    }
    wanted = {_diffusers_name(key, levels): (key, x) for key, x in flatten_dict(shapes).items()}
    sound = {name for name, tensor in renamed.items() if np.isfinite(tensor).all()}
    faults = wanted.keys() ^ renamed.keys() or [
        name for name, (_, x) in wanted.items() if name not in sound or renamed[name].size != x.size
    ]
    if faults:
        listed = some(sorted(faults), 3)
        raise refusal(source, f"these tensors are missing, extra, misshapen or infinite: {listed}")
    return unflatten_dict(
        {key: _from_torch(renamed[name]).reshape(x.shape) for name, (key, x) in wanted.items()}
    )


def _diffusers_name(key: tuple[str, ...], levels: int) -> str:
    """(up1_0, context, kernel) is up_blocks.2.resnets.0.time_emb_proj.weight, with four levels."""
    layer, *inner, leaf = key
    if found := re.fullmatch(r"(down|up)(\d+)_(\d+|halve|double)(_attention)?", layer):
        way, level, index, attends = found.groups()
        number = int(level) if way == "down" else levels - 1 - int(level)
        block = f"{'attentions' if attends else 'resnets'}.{index}"
        layer = f"{way}_blocks.{number}.{block if index.isdigit() else f'{way}samplers.0.conv'}"
    last = [_INNER_LAYERS.get(name, name) for name in inner[-1:]]
    return ".".join([_LAYERS.get(layer, layer), *last, "bias" if leaf == "bias" else "weight"])


def _from_torch(tensor: np.ndarray) -> np.ndarray:
    """PyTorch's kernels are (outputs, inputs, *window), and Flax's (*window, inputs, outputs)."""
    tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
    return np.ascontiguousarray(tensor, np.float32)
