"""From a Darknet cfg and its weights to a run folder."""

from pathlib import Path

from holdover.core.checkpoints import Checkpoints, Position
from holdover.core.modules import count_parameters
from holdover.core.task import State
from holdover.data.files import existing
from holdover.data.lists import read_names
from holdover.data.preprocessing import Fit
from holdover.errors import UserError
from holdover.formats.text import read_text
from holdover.models.darknet import cfg
from holdover.models.darknet.shapes import Layer, infer_layers
from holdover.models.darknet.weights import read_header, read_weights
from holdover.report.progress import say
from holdover.runs.folder import RunFolder
from holdover.runs.provenance import provenance
from holdover.tasks.darknet.run import head_of

_MOST_CLASSES = 10**6  # All of ImageNet has 21,841.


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
    layers = infer_layers(sections, dialect)
    classes, fit = _classes(layers, names), _fit(layers, dialect)
    variables = read_weights(weights_path, layers)
    sources = {"cfg": cfg_path.name, "weights": weights_path.name}
    with folder.lock():
        folder.create(
            {"task": "darknet", "dialect": dialect, "fit": fit, **sources},
            metadata={"classes": classes, "cfg": text},
            info=provenance(device="cpu", threads=1, jobs=1) | {"main_metrics": []},
        )
        Checkpoints(folder.checkpoints).save(State(variables, None), Position(score=[0.0]))
        folder.update_info(status="finished")
    parameters = count_parameters(variables["params"])
    say(f"Imported {len(layers) - 1} layers with {parameters:,} parameters.")
    say(f"The dialect is {dialect}, {reason}.")
    return folder


def _classes(layers: tuple[Layer, ...], names: str | None) -> tuple[str, ...]:
    head = head_of(layers)
    count = head.options["classes"] if head else layers[-1].shape[2]
    if count > _MOST_CLASSES:
        raise UserError(
            f"the cfg's line {(head or layers[-1]).line} gives {count:,} classes or channels, past "
            f"the limit of {_MOST_CLASSES:,} for a model's output"
        )
    classes = read_names(names, "--names") if names else tuple(map(str, range(count)))
    if len(classes) != count:
        raise UserError(f"--names: the model has {count} classes, and {names} has {len(classes)}")
    return classes


def _fit(layers: tuple[Layer, ...], dialect: cfg.Dialect) -> Fit:
    """How a photo is fitted to the input, which follows that Darknet's command for such a model."""
    head = head_of(layers)
    if head and head.kind == "detection":
        return "stretch"
    if dialect == "pjreddie" or layers[0].options["letter_box"]:
        return "letterbox"
    return "stretch" if head else "crop"
