"""How PyTorch's libraries name and shape each kind of pretrained network. pretrained.py reads it.

A family's own names are timm's, which for a ResNet are torchvision's too. A Flax variable gets its
name by joining its path, so (params, layer1_0, bn1, scale) is layer1.0.bn1.weight.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from holdover.models.classifier import Classifier
from holdover.models.convnext import ConvNeXt
from holdover.models.resnet import ResNet
from holdover.models.vit import ViT

Tensors = dict[str, np.ndarray]
Rules = tuple[tuple[str, Any], ...]  # the arguments of `re.sub`, which apply one after another

PIECE = "#"  # NAME#0, NAME#1 and so on are the pieces of one tensor, and an empty name is dropped.
_HEAD_SIZE = 64  # that of every ViT from Tiny to Large


@dataclass(frozen=True)
class Family:
    """One kind of network.

    Attributes:
        network: Its Flax module.
        title: What messages call it.
        telltale: Matches the start of most of its tensors' names, and of no other family's.
        measure: From the tensors and the config to the fields of the nearest such network.
        first_layer: The path of the layer that takes the image.
        renamed: From the joined paths to the family's names, where they differ.
        from_transformers: From the names of the transformers library to the family's.
        architectures: Those in timm's config that compute as the module does.
        plain: With other values in its config, a model has these tensors and computes otherwise.
        as_1x1: From the fields, matches the dense layers that timm keeps as 1x1 convolutions.
        described: From the fields to what an export's reader needs to build the network.
    """

    network: type[Classifier]
    title: str
    telltale: str
    measure: Callable[[Tensors, Mapping[str, Any]], dict[str, Any]]
    first_layer: tuple[str, ...]
    renamed: Rules
    from_transformers: Rules
    architectures: str
    plain: Mapping[str, Any] = field(default_factory=dict)
    as_1x1: Callable[[Mapping[str, Any]], str | None] = lambda fields: None
    described: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda fields: {}


def length(tensors: Tensors, axis: int, *names: str, default: int) -> int:
    """The length along an axis of the first of these tensors that has one."""
    shapes = [tensors[name].shape for name in names if name in tensors]
    return next((shape[axis] for shape in shapes if axis < len(shape) and shape[axis]), default)


def _count(tensors: Tensors, prefix: str) -> int:
    """How many different numbers follow `prefix` in the names."""
    matches = (re.match(re.escape(prefix) + r"(\d+)\.", name) for name in tensors)
    return len({match[1] for match in matches if match})


def _resnet(tensors: Tensors, config: Mapping[str, Any]) -> dict[str, Any]:
    has_bottlenecks = sum(".conv3." in name for name in tensors) > 4
    return {
        "depth": 50 if has_bottlenecks else 34 if _count(tensors, "layer3.") > 3 else 18,
        "width": length(tensors, 0, "bn1.weight", "conv1.weight", default=64),
        "stem": "small" if length(tensors, 2, "conv1.weight", default=7) == 3 else "full",
    }


def _convnext(tensors: Tensors, config: Mapping[str, Any]) -> dict[str, Any]:
    stages = [f"stages.{i}.blocks." for i in range(_count(tensors, "stages."))]
    return {
        "depths": tuple(_count(tensors, stage) for stage in stages),
        "widths": tuple(
            length(tensors, 0, f"{stage}0.norm.weight", f"{stage}0.gamma", default=1)
            for stage in stages
        ),
        "epsilon": float(config.get("layer_norm_eps", 1e-6)),
    }


def _vit(tensors: Tensors, config: Mapping[str, Any]) -> dict[str, Any]:
    width = length(tensors, 0, "norm.weight", "blocks.0.norm1.weight", default=_HEAD_SIZE)
    return {
        "depth": _count(tensors, "blocks."),
        "width": width,
        "heads": max(int(config.get("num_attention_heads", width // _HEAD_SIZE)), 1),
        "patch": length(tensors, 2, "patch_embed.proj.weight", default=16),
        "grid": math.isqrt(length(tensors, 1, "pos_embed", default=197)),
        "antialias": "model_type" not in config,
        "layer_scale": any(".ls1." in name for name in tensors),
        "epsilon": float(config.get("layer_norm_eps", 1e-6)),
    }


FAMILIES = {
    "resnet": Family(
        ResNet,
        "ResNet",
        telltale=r"(conv1|bn1|layer\d\.\d+)\.",
        measure=_resnet,
        first_layer=("conv1",),
        renamed=(
            ("^head", "fc"),
            ("downsample_conv", "downsample.0"),
            ("downsample_bn", "downsample.1"),
        ),
        from_transformers=(
            (r"^resnet\.", ""),
            (r"^classifier\.1", "fc"),
            (r"^embedder\.embedder", "layer.0"),
            (r"^encoder\.stages\.(\d)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
            (r"layer\.(\d)\.convolution", lambda found: f"conv{int(found[1]) + 1}"),
            (r"layer\.(\d)\.normalization", lambda found: f"bn{int(found[1]) + 1}"),
            (r"shortcut\.convolution", "downsample.0"),
            (r"shortcut\.normalization", "downsample.1"),
            (r".*num_batches_tracked$", ""),
        ),
        architectures="resnet(18|34|50)",
        plain={
            "hidden_act": "relu",
            "downsample_in_first_stage": False,
            "downsample_in_bottleneck": False,
        },
        described=lambda fields: {
            "architecture": f"resnet{fields['depth']}",
            "width": fields["width"],
            "stem": fields["stem"],
        },
    ),
    "convnext": Family(
        ConvNeXt,
        "ConvNeXt",
        telltale=r"stages\.\d\.blocks\.",
        measure=_convnext,
        first_layer=("stem", "conv"),
        renamed=(
            ("^head", "head.fc"),
            ("^norm", "head.norm"),
            (r"^stem\.conv", "stem.0"),
            (r"^stem\.norm", "stem.1"),
        ),
        from_transformers=(
            (r"^convnext\.", ""),
            (r"^classifier", "head.fc"),
            (r"^layernorm", "head.norm"),
            (r"^embeddings\.patch_embeddings", "stem.0"),
            (r"^embeddings\.layernorm", "stem.1"),
            (r"^encoder\.(stages\.\d)\.layers", r"\1.blocks"),
            (r"^encoder\.(stages\.\d)\.downsampling_layer", r"\1.downsample"),
            (r"\.dwconv", ".conv_dw"),
            (r"\.layernorm", ".norm"),
            (r"\.pwconv", ".mlp.fc"),
            (r"\.layer_scale_parameter", ".gamma"),
        ),
        # The larger one, xxlarge, has another epsilon.
        architectures="convnext_(atto|femto|pico|nano|tiny|small|base|large|xlarge)",
        plain={"hidden_act": "gelu"},
        as_1x1=lambda fields: r"\.mlp\.fc\d\.weight" if fields["widths"][0] < 96 else None,
    ),
    "vit": Family(
        ViT,
        "ViT",
        telltale=r"blocks\.\d+\.attn\.",
        measure=_vit,
        first_layer=("stem", "conv"),
        renamed=(
            (r"^stem\.conv", "patch_embed.proj"),
            (r"^stem\.", ""),
            (r"ls\d$", r"\g<0>.gamma"),
        ),
        from_transformers=(
            (r"^(vit|dinov2)\.", ""),
            (r"^(pooler\..*|embeddings\.mask_token)", ""),
            (r"^classifier", "head"),
            (r"^layernorm", "norm"),
            (r"^embeddings\.cls_token", "cls_token"),
            (r"^embeddings\.position_embeddings", "pos_embed"),
            (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
            (r"^encoder\.layer", "blocks"),
            (r"attention\.attention\.query(.*)", rf"attn.qkv\1{PIECE}0"),
            (r"attention\.attention\.key(.*)", rf"attn.qkv\1{PIECE}1"),
            (r"attention\.attention\.value(.*)", rf"attn.qkv\1{PIECE}2"),
            (r"attention\.output\.dense", "attn.proj"),
            (r"intermediate\.dense", "mlp.fc1"),
            (r"output\.dense", "mlp.fc2"),
            (r"layernorm_before", "norm1"),
            (r"layernorm_after", "norm2"),
            (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
        ),
        architectures=r"(vit|deit)_(tiny|small|base|large)_patch\d+_(\d+|dinov2)",
        plain={"hidden_act": "gelu", "global_pool": "token"},
    ),
}
