"""`task: diffusers`: a UNet that was imported from diffusers' format, to draw samples from."""

from pathlib import Path

from holdover.core.checkpoints import Checkpoints, Position
from holdover.core.modules import count_parameters
from holdover.data import Preprocessing
from holdover.models.pretrained_unet import load_unet
from holdover.report.progress import say
from holdover.runs.folder import RunFolder
from holdover.runs.provenance import provenance
from holdover.tasks import State, TaskSpec
from holdover.tasks.diffuse.run import DiffusionRun
from holdover.tasks.diffuse.task import table_of

SPEC = TaskSpec(build=None, metrics=(), run=DiffusionRun)


def import_diffusers(source: str, out: str) -> RunFolder:
    folder = RunFolder(Path(out).expanduser().resolve())
    folder.refuse_if_taken("--out")
    weights = load_unet(source)
    network, prediction = weights.network, weights.prediction
    shape = {
        "widths": [*network.widths],
        "blocks": network.blocks,
        "attention": [*network.attention],
    }
    config = {
        "task": "diffusers",
        "seed": 0,
        "precision": "fp32",
        "model": {"name": "unet", **shape, "pretrained": source},
        "noise": table_of(weights.noise).plain(),
        "diffusion": {"prediction": prediction, "conditional": False}
        | dict.fromkeys(("min_snr", "label_dropout")),
        "sample": {"sampler": "dpm_solver", "steps": None, "spacing": "trailing"}
        | {"eta": 0.0, "guidance": 1.0},
    }
    images = Preprocessing(*weights.shape).to_json()
    metadata = {"classes": (), "preprocessing": images, "variant": network.variant._asdict()}
    tables = {name: table.astype("f4") for name, table in weights.noise.tables().items()}
    variables = {"params": weights.params, "batch_stats": {"noise": tables}}
    with folder.lock():
        machine = provenance(device="cpu", threads=1, jobs=1)
        folder.create(config, metadata, machine | {"main_metrics": []})
        Checkpoints(folder.checkpoints).save(State(variables, None), Position(score=[0.0]))
        folder.update_info(status="finished")
    parameters = count_parameters(weights.params)
    say(f"Imported a UNet with {parameters:,} parameters, which predicts {prediction}.")
    return folder
