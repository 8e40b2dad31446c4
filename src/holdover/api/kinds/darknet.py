"""`task: darknet`: a model that was imported from a cfg and its weights, as a run."""

from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np

from holdover.api.config.common import RunConfig
from holdover.api.kinds.detectors import DetectorRun, photos_of
from holdover.api.kinds.images import ImageRun
from holdover.api.run import Kind, Run
from holdover.core.checkpoints import Checkpoints, Position
from holdover.core.task import State
from holdover.data.boxes import read_names
from holdover.data.files import existing
from holdover.data.fitting import Fit, Frame
from holdover.data.preprocessing import with_channels
from holdover.data.text import read_text
from holdover.errors import UserError
from holdover.models.darknet import cfg
from holdover.models.darknet.network import Darknet
from holdover.models.darknet.plan import Layer, plan_layers
from holdover.models.darknet.weights import read_header, read_weights
from holdover.report.progress import say
from holdover.runs.folder import RunFolder
from holdover.runs.provenance import provenance


def import_darknet(
    cfg_file: str, weights: str, out: str, names: str | None, dialect: cfg.Dialect | None
) -> RunFolder:
    folder = RunFolder(Path(out).expanduser().resolve())
    folder.refuse_if_taken("--out")
    cfg_path, weights_path = existing(cfg_file, "CFG"), existing(weights, "WEIGHTS")
    if cfg_path.stat().st_size > cfg.MAX_BYTES:
        raise UserError(
            f"{cfg_file} is past the limit of {cfg.MAX_BYTES:,} bytes; is it the weights file?"
        )
    text = read_text(cfg_path, "CFG")
    sections = cfg.read_sections(text, cfg_file)
    guess, reason = cfg.guess_dialect(sections, read_header(weights_path).version)
    dialect, reason = (dialect, "as given") if dialect else (guess, f"because {reason}")
    layers = plan_layers(sections, dialect)
    classes, fit = _classes(layers, names), _fit(layers, dialect)
    variables = read_weights(weights_path, layers)
    sources = {"cfg": cfg_path.name, "weights": weights_path.name}
    with folder.lock():
        folder.create(
            {"task": "darknet", "dialect": dialect, "fit": fit, **sources},
            spec={"classes": classes, "cfg": text},
            info=provenance(device="cpu", threads=1, jobs=1) | {"main_metrics": []},
        )
        Checkpoints(folder.checkpoints).save(State(variables, None), Position(score=[0.0]))
        folder.update_info(status="finished")
    parameters = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    say(f"Imported {len(layers) - 1} layers with {parameters:,} parameters.")
    say(f"The dialect is {dialect}, {reason}.")
    return folder


def _classes(layers: tuple[Layer, ...], names: str | None) -> tuple[str, ...]:
    head = _head(layers)
    count = head.options["classes"] if head else layers[-1].shape[2]
    classes = read_names(names, "--names") if names else tuple(map(str, range(count)))
    if len(classes) != count:
        raise UserError(f"--names: the model has {count} classes, and {names} has {len(classes)}")
    return classes


def _head(layers: tuple[Layer, ...]) -> Layer | None:
    return next((layer for layer in reversed(layers) if "classes" in layer.options), None)


def _fit(layers: tuple[Layer, ...], dialect: cfg.Dialect) -> Fit:
    """As each program's own command for such a model does it."""
    head = _head(layers)
    if head and head.kind == "detection":
        return "stretch"
    if dialect == "pjreddie" or layers[0].options["letter_box"]:
        return "letterbox"
    return "stretch" if head else "crop"


class ImportedRun(ImageRun):
    @cached_property
    def model(self) -> Darknet:
        return _model(self._spec["cfg"], self._saved["dialect"])

    def evaluate(self, *overrides: str, trust: bool = False) -> NoReturn:
        _refuse()

    def features(self, images: Any) -> NoReturn:
        raise UserError(
            "for an imported model's layers, use run.model.apply(..., method='outputs')"
        )

    def _fitted(self, photo: np.ndarray) -> tuple[np.ndarray, Frame]:
        height, width, channels = self.model.layers[0].shape
        if channels not in (1, 3) or height * width == 1:
            raise UserError("this model takes no photos; call run.model.apply(run.variables, x)")
        frame = Frame.of(photo.shape, (height, width), self._saved["fit"])
        return with_channels(frame.apply(photo), channels)[None], frame


class ImportedDetector(ImportedRun, DetectorRun):
    @property
    def _nms_power(self) -> float | None:  # type: ignore[override]
        return _head(self.model.layers).options.get("nms_power")  # type: ignore[union-attr]

    def _candidates(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pixels, frame = self._fitted(photo)
        boxes, scores = jax.device_get(self._boxes(self.variables, pixels))
        return frame.restore(boxes[0]), scores[0]

    @cached_property
    def _boxes(self) -> Any:
        return jax.jit(partial(self.model.apply, method="boxes"))


class ImportedClassifier(ImportedRun):
    def predict(self, images: Any) -> np.ndarray:
        """The probability of each of `classes`: [images, classes]."""
        if self.model.layers[-1].kind != "softmax":
            raise UserError("this model ends in no softmax; call run.model.apply(run.variables, x)")
        rows = [self._forward(self.variables, self._fitted(p)[0])[0] for p in photos_of(images)]
        return np.reshape(rows, (-1, len(self.classes)))

    @cached_property
    def _forward(self) -> Any:
        return jax.jit(self.model.apply)


@lru_cache(maxsize=4)
def _model(text: str, dialect: cfg.Dialect) -> Darknet:
    return Darknet(plan_layers(cfg.read_sections(text, "spec.json"), dialect), dialect)


def _open(folder: RunFolder, *others: Any) -> Run:
    layers = _model(folder.spec()["cfg"], folder.config()["dialect"]).layers
    return (ImportedDetector if _head(layers) else ImportedClassifier)(folder, *others)


def _refuse(*_: Any) -> NoReturn:
    raise UserError("this model was imported, so it has no data to train or score; use predict")


KIND = Kind(RunConfig, _refuse, record={}, run=_open, on_new_fingerprint=_refuse, trains=False)
