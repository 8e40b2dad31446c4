"""The network of an image task: images in, and a vector for each image or each pixel out."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from holdover.config.objects import Objects
from holdover.core.compiling import code_cache, jit_for_one_use
from holdover.core.task import Results, Variables
from holdover.data import ImageData, Preprocessing
from holdover.errors import UserError, blame
from holdover.models import ConvNet, LeNet, Pretrained, ResNet, graft, load_pretrained
from holdover.models.classifier import Normalized
from holdover.models.resnet import frozen_layers
from holdover.models.small import StripCRNN, StripGRU
from holdover.runs.folder import RunFolder
from holdover.tasks import Context, Setup, key_for
from holdover.tasks.gradient_step import Loss
from holdover.tasks.networks import network_for
from holdover.tasks.vision.config import BackboneConfig, Resnet
from holdover.tasks.vision.feed import pixel_statistics
from holdover.tasks.vision.setup import image_task

_BUILT_IN: dict[str, Any] = {"lenet": LeNet, "convnet": ConvNet, "resnet": ResNet}
_BUILT_IN |= {"gru": StripGRU, "crnn": StripCRNN}
_SMALL_STEM_BELOW = 64  # pixels


class Backbone:
    """The model of a config, with its first variables. It fills in what the config leaves null.

    `networks` has the class of each `model.name`, and `per_pixel` says that it is a segmenter.
    `wrapper` goes round the network.
    """

    def __init__(
        self,
        config: BackboneConfig,
        context: Context,
        data: ImageData,
        outputs: int,
        networks: Mapping[str, Any] = _BUILT_IN,
        *,
        per_pixel: bool = False,
        wrapper: type[Normalized] = Normalized,
    ) -> None:
        self._context, self._data, self._weights, frozen = context, data, None, 0
        if isinstance(resnet := config.model, Resnet):
            if resnet.pretrained is not None and not context.restoring:
                channels = data.preprocessing.channels
                self._weights = load_pretrained(resnet.pretrained, channels=channels)
            resolved = _resolve_resnet(resnet, data.preprocessing, self._weights)
            config, frozen = config.model_copy(update={"model": resolved}), resnet.frozen
        self._config = config
        self.model = make_model(config, context.objects, outputs, networks, wrapper=wrapper)
        self._init = _compiled_init(self.model, data.preprocessing.shape)
        images = jax.ShapeDtypeStruct((config.batch_size, *data.preprocessing.shape), "f4")
        with blame("model"):
            shapes = jax.eval_shape(self._init, np.uint32(0))
            found = jax.tree.map(jnp.shape, jax.eval_shape(self.model.apply, shapes, images))
        axes = ("batch", "height", "width") if per_pixel else ("batch",)
        if found != (wanted := (*images.shape[: len(axes)], outputs)):
            raise UserError(
                f"model: must give ({', '.join(axes)}, outputs) = {wanted}, not {found}"
            )
        learning = [
            name for name in shapes.get("params", ()) if not name.startswith(frozen_layers(frozen))
        ]
        self._trainable = tuple(learning) if frozen else None

    def setup(
        self, loss: Loss, score: Any, *, buffers: Variables | None = None, **about: Any
    ) -> Setup:
        """`buffers` has the first values of the wrapper's own, and `about` goes to `image_task`."""
        return image_task(
            self._config,
            self._context,
            self._data,
            model=self.model,
            init=partial(self._first_variables, buffers=buffers or {}),
            loss=loss,
            score=score,
            trainable=self._trainable,
            held_back=partial(self._held_back, with_head=tuple(buffers or ())),
            **about,
        )

    def _first_variables(self, seed: int, buffers: Variables) -> Variables:
        variables, given = self._init(np.uint32(seed)), {"normalizer": self._input_statistics}
        own = {
            name: variables["batch_stats"].pop(name) | v for name, v in (given | buffers).items()
        }
        if self._weights:
            variables = graft(self._weights, variables)
        variables["batch_stats"] |= jax.tree.map(jnp.float32, own)
        return variables

    @cached_property
    def _input_statistics(self) -> Results:
        if self._config.data.normalize is False:
            return {}
        if weights := self._weights:
            return {"mean": np.array(weights.mean), "var": np.square(weights.std)}
        return pixel_statistics(self._data.train, self._data.preprocessing.peak)

    def _held_back(self, source: RunFolder, with_head: tuple[str, ...]) -> tuple[str, ...]:
        """A head for other classes is of no use, even if there are as many of them."""
        is_new = list(self._data.classes) != source.metadata().get("classes")
        is_unnormalized = self._config.data.normalize is False
        return ("head", *with_head) * is_new + ("normalizer",) * is_unnormalized


def make_model(
    config: Any,
    objects: Objects,
    outputs: int,
    networks: Mapping[str, Any] = _BUILT_IN,
    *,
    wrapper: type[Normalized] = Normalized,
) -> Normalized:
    """From a resolved config, such as a run has stored."""

    def built_in() -> nn.Module:
        shape = config.model.settings(without=("pretrained", "freeze"))
        if isinstance(config.model, Resnet):
            shape["frozen"] = config.model.frozen
        return networks[config.model.name](outputs, **shape)

    return wrapper(network_for(config, objects, built_in, outputs))


def _resolve_resnet(section: Resnet, images: Preprocessing, weights: Pretrained | None) -> Resnet:
    """Fills in what was left null: from the pretrained weights, or else as a ResNet-18."""
    stem = "small" if min(images.height, images.width) < _SMALL_STEM_BELOW else "full"
    like = weights.model if weights else ResNet(0, depth=18, width=64, stem=stem)  # type: ignore[arg-type]
    unset = [key for key in ("depth", "width", "stem") if getattr(section, key) is None]
    return section.model_copy(update={key: getattr(like, key) for key in unset})


@code_cache
def _compiled_init(model: Normalized, shape: tuple[int, ...]) -> Any:
    return jit_for_one_use(lambda seed: model.init(key_for(seed, "init"), jnp.zeros((1, *shape))))
