"""UNets in diffusers' format. diffusers 0.44 wrote the tiny pipeline and its output.npy."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file, save_file

import holdover
from holdover.models.pretrained_unet import load_unet

PIPELINE = Path(__file__).with_name("diffusers_pipeline")
WEIGHTS = "unet/diffusion_pytorch_model.safetensors"
NOISY, T = np.sin(np.arange(128, dtype="f4")).reshape(2, 8, 8, 1), np.array([3, 40])


def assert_is_the_pipelines(run, *condition):
    output = run.model.apply(run.variables, NOISY, T, *condition)
    assert_allclose(output[..., 0], np.load(PIPELINE / "output.npy"), atol=1e-4)
    assert_allclose(run.buffers.noise.betas, np.linspace(0.01, 0.3**0.5, 50) ** 2, rtol=1e-6)
    assert run.config.diffusion.prediction == "v"


def test_an_imported_unet_computes_as_pytorchs_and_draws_samples(cli):
    assert cli("import-diffusers", PIPELINE, "--out", "run").code == 0
    run = holdover.load("run")
    assert_is_the_pipelines(run)
    assert run.sample(2, steps=2).shape == (2, 8, 8, 1)
    assert "was imported" in cli("eval", "run").refusal()


@pytest.mark.slow
def test_fine_tuning_starts_from_the_unet_and_its_process_and_opens_without_them():
    source = shutil.copytree(PIPELINE, "source")
    settings = "experiment=diffusion_digits", "epochs=1", "sample.steps=1", "eval.samples=4"
    path = holdover.train(*settings, "schedule.base_lr=1e-12", f"model.pretrained={source}").path
    shutil.rmtree(source)
    assert_is_the_pipelines(holdover.load(path), np.array([1, 7]))
    assert holdover.resume(path, "epochs=2").epoch == 2


@pytest.mark.slow
def test_init_from_an_imported_unet_computes_as_it_does(cli):
    cli("import-diffusers", PIPELINE, "--out", "run")
    unet = load_unet(str(PIPELINE)).network
    shape = f"model.widths={[*unet.widths]}", f"model.attention={[*unet.attention]}"
    settings = "experiment=diffusion_digits", "epochs=1", "sample.steps=1", "eval.samples=4"
    settings += "schedule.base_lr=1e-12", "diffusion.conditional=false", "init_from=run"
    run = holdover.load(holdover.train(*settings, *shape).path)
    output = run.model.apply(run.variables, NOISY, T)
    assert_allclose(output[..., 0], np.load(PIPELINE / "output.npy"), atol=1e-4)


def test_an_older_pipelines_names_and_layout_are_read():
    Path("old").mkdir()
    for name in "unet/config.json", "scheduler/scheduler_config.json":
        shutil.copy(PIPELINE / name, "old")
    tensors = load_file(PIPELINE / WEIGHTS)
    older = {
        n.replace("to_q", "query").replace("to_out.0", "proj_attn"): x for n, x in tensors.items()
    }
    save_file(older, Path("old", Path(WEIGHTS).name))
    kernel = load_unet("old").params["attention"]["heads"]["query"]["kernel"]
    assert_allclose(kernel.reshape(8, 8), tensors["mid_block.attentions.0.to_q.weight"].T)


@pytest.mark.parametrize(
    ("file", "changes", "said"),
    [
        ("unet/config.json", {"_class_name": "UNet2DConditionModel"}, "only UNet2DModel"),
        ("unet/config.json", {"act_fn": "gelu"}, "only silu"),
        ("unet/config.json", {"out_channels": 2}, "no variances"),
        ("unet/config.json", {"up_block_types": ["UpBlock2D"] * 2}, "mirrored"),
        ("unet/config.json", {"layers_per_block": 2}, "missing, extra"),
        ("scheduler/scheduler_config.json", {"beta_schedule": None}, "needs a beta_schedule"),
        (WEIGHTS, None, "it has no diffusion_pytorch_model.safetensors"),
    ],
)
def test_what_would_compute_otherwise_is_refused(file, changes, said):
    path = Path(shutil.copytree(PIPELINE, "source"), file)
    if changes:
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    else:
        path.unlink()
    with pytest.raises(holdover.UserError, match=said):
        load_unet("source")
