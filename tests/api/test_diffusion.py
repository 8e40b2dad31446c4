"""From images to a diffusion model, its samples and their score."""

import json
import os
import signal
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import holdover
from holdover.diffusion import NoiseSchedule
from holdover.models.unet import GroupNorm, UNet
from holdover.tasks.diffuse.sampling import _paired
from holdover.tasks.vision.feed import Feed

SMALL = ["experiment=diffusion_digits", "epochs=2", "eval.every=1", "batch_size=128"]
SMALL += ["sample.steps=3", "optimizer=adamw"]


class Small(nn.Module):
    """Far quicker to compile than a UNet."""

    @nn.compact
    def __call__(self, noisy, t, labels=None):
        x = nn.Dense(64)(noisy.reshape(len(noisy), -1)) + nn.Dense(64)(t[:, None] / 1000)
        x += 0 if labels is None else nn.Embed(11, 64)(labels)
        return nn.Dense(noisy[0].size)(nn.silu(x)).reshape(noisy.shape)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    model = ("model.widths=[8]", "precision=bf16", "diffusion.min_snr=5")
    return holdover.train(*SMALL, *model, f"run_dir={tmp_path_factory.mktemp('run')}")


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    settings = ("experiment=digits", "model=lenet", "data.size=16", "epochs=3", "batch_size=128")
    return holdover.train(*settings, f"run_dir={tmp_path_factory.mktemp('judge')}")


def test_the_tables_keep_their_bits_through_adamw_ema_and_bf16(run):
    for name, table in NoiseSchedule("cosine").tables().items():
        assert np.asarray(run.buffers.noise[name]).tobytes() == np.float32(table).tobytes()


def test_each_evaluation_logs_a_loss_and_draws_a_grid(run):
    assert run.metrics.val_loss[1] < run.metrics.val_loss[0]
    found = run.evaluate()
    assert found["loss"] == run.metrics.test_loss[1]
    assert found["kernel_distance"] == run.metrics.test_kernel_distance[1]
    assert run.evaluate("sample.steps=1")["kernel_distance"] != found["kernel_distance"]
    assert sorted(path.name for path in run.path.glob("samples/*")) == [
        "epoch-0001.png",
        "epoch-0002.png",
    ]
    assert_array_equal(Image.open(run.path / "samples.png"), run.sample_grid(40)[..., 0])


@pytest.mark.parametrize("how", [{}, {"sampler": "ddpm"}, {"sampler": "ddim", "eta": 1}])
def test_a_sample_depends_on_its_seed_and_index_alone(run, how):
    many = run.sample(43, seed=5, **how)
    assert (many.shape, many.min(), many.max()) == ((43, 8, 8, 1), 0, 1)
    assert_array_equal(run.sample(3, seed=5, **how), many[:3])
    assert not np.array_equal(many[40:], many[:3])
    assert not np.array_equal(run.sample(3, seed=6, **how), many[:3])


@pytest.mark.parametrize(
    ("count", "how", "said"),
    [
        (1, {"image": np.zeros((8, 8))}, "image is no setting"),
        (1, {"mask": np.ones((8, 8))}, "mask: it needs an image"),
        (1, {"init_image": np.ones((8, 8)), "mask": np.zeros((8, 8))}, "marks nothing"),
        (
            1,
            {"init_image": np.ones((8, 8)), "mask": np.ones((2, 1, 1)) * np.eye(8)},
            "the 1 images, not 2",
        ),
        (1, {"init_image": np.ones((8, 8)), "guidance": 2}, "label: give the class"),
        (1, {"init_image": np.ones((8, 8)), "mask": np.ones((8, 8))}, "marks everything"),
        (1, {"seed": np.zeros(2)}, "seed: must be"),
        (10**9, {}, "up to 1,000,000"),
    ],
)
def test_a_wrong_argument_to_sample_costs_one_line(count, how, said, run):
    with pytest.raises(holdover.UserError, match=said):
        run.sample(count, **how)


def test_the_sample_command_writes_single_images_and_never_mixes_sets(run, cli):
    for _ in range(2):
        assert cli("sample", run.path, "--out", "new/set/", "--count", 3).code == 0
    files = sorted(Path("new/set").iterdir())
    assert [file.name for file in files] == ["000000_0.png", "000001_1.png", "000002_2.png"]
    assert_array_equal([Image.open(file) for file in files], np.round(255 * run.sample(3)[..., 0]))
    fewer = cli("sample", run.path, "--out", "new/set", "--count", 2)
    assert "holds other images (000002_2.png)" in fewer.refusal()
    assert "or plain/ for single images" in cli("sample", run.path, "--out", "plain").refusal()


@pytest.mark.parametrize("sampler", ["ddpm", "ddim", "dpm_solver"])
def test_inpainting_changes_only_what_the_mask_marks(run, cli, sampler):
    photos = np.random.default_rng(0).integers(0, 256, (2, 8, 8), np.uint8)
    hole = np.zeros((16, 16), np.uint8)
    hole[:, 8:] = 1
    Path("photos").mkdir()
    for name, picture in {"photos/a": photos[0], "photos/b": photos[1], "hole": hole}.items():
        Image.fromarray(picture).save(f"{name}.png")
    flags = ("--init-image", "photos", "--mask", "hole.png", "--sampler", sampler, "--count", 4)
    assert cli("sample", run.path, "--out", "filled/", *flags).code == 0
    filled = np.array(
        [Image.open(f"filled/00000{number}_{'ab'[number % 2]}.png") for number in range(4)]
    )
    assert_array_equal(filled[..., :4], photos[[0, 1, 0, 1], :, :4])
    assert not np.array_equal(filled[0], filled[2])
    photos[..., 4:] = 0  # What lies under the mask has no effect.
    again = run.sample(4, init_image=photos / 255, mask=hole > 0, sampler=sampler)
    assert_array_equal(np.round(255 * again[..., 0]), filled)


def test_a_folder_is_changed_image_by_image_with_the_mask_of_each_name(run, cli):
    for name in "in/a", "in/b", "masks/b", "masks/c":
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(np.uint8(255 * np.eye(8))).save(f"{name}.png")
    command = ("sample", run.path, "--out", "out/", "--init-image", "in")
    assert "called a or a_mask" in cli(*command, "--mask", "masks").refusal()
    assert cli(*command).code == 0
    assert sorted(os.listdir("out")) == ["000000_a.png", "000001_b.png"]  # noqa: PTH208


@pytest.mark.parametrize("sampler", ["ddpm", "ddim", "dpm_solver"])
def test_image_to_image_strays_further_as_its_strength_grows(run, sampler):
    image = np.eye(8)[..., None]
    how = {"init_image": image, "sampler": sampler, "steps": 10, "label": 3}
    errors = [abs(run.sample(8, strength=s, **how) - image).mean() for s in (0.1, 0.5, 1)]
    assert errors[0] < 0.1
    assert errors == sorted(set(errors))


def test_the_sample_command_writes_a_grid(run, cli):
    flags = ("--count", 4, "--label", 7, "--sampler", "ddim", "--steps", 2, "--spacing", "leading")
    assert cli("sample", run.path, "--out", "new/grid.png", *flags).code == 0
    wanted = run.sample(4, label=7, sampler="ddim", steps=2, spacing="leading")
    tiles = np.asarray(Image.open("new/grid.png"))[2::50, 2::50][:2, :2]
    assert_array_equal(tiles.ravel(), np.round(255 * wanted[:, 0, 0, 0]))


def test_a_judge_scores_samples_beside_real_images(run, judge, cli):
    settings = (f"judge={judge.path}", "eval.samples=100")
    found = json.loads(cli("eval", run.path, *settings, "--json").out)
    assert found["frechet_distance"] > 5 * found["real_frechet_distance"]
    assert found["precision"] < 0.5 < found["real_precision"]
    assert found["label_accuracy"] < 0.5 < found["real_label_accuracy"]
    assert "not FID" in found["note"]
    more = run.evaluate(settings[0], f"eval.samples={found['images'] + 1}", "sample.steps=1")
    assert "real_frechet_distance" not in more
    assert more["real_samples"] == found["images"]
    assert "not an image classifier" in cli("eval", run.path, f"judge={run.path}").refusal()
    assert "100000" in cli("eval", run.path, *settings, "eval.samples=1e9").refusal()
    assert "not a diffusion run" in cli("sample", judge.path, "--out", "a.png").refusal()


def test_the_judges_figures_have_directions_and_choose_no_checkpoint(run):
    info = json.loads((run.path / "run.json").read_text())
    wanted = {"frechet_distance": False, "precision": True, "recall": True, "label_accuracy": True}
    assert info["metrics"].items() >= wanted.items()
    assert "nearest_train_distance" not in info["metrics"]
    assert info["main_metrics"][:2] == ["val_kernel_distance", "val_loss"]


class TenRows(nn.Module):
    by_hand: bool

    @nn.compact
    def __call__(self, noisy, t, labels):
        embed = nn.Embed(10, 8)
        rows = embed.embedding[labels] if self.by_hand else embed(labels)
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(noisy + rows[:, None, None])


@pytest.mark.parametrize("by_hand", [False, True], ids=["NaN", "the last row again"])
def test_an_embedding_without_a_row_for_no_class_is_named_before_training(by_hand):
    with pytest.raises(holdover.UserError, match=r'label 10, .* "no class"; .* 11 rows'):
        holdover.train(*SMALL, model=TenRows(by_hand))
    assert not Path("runs").exists()


def test_an_embedding_needs_no_such_row_where_no_label_is_dropped():
    run = holdover.train(*SMALL, "epochs=1", "diffusion.label_dropout=0", model=TenRows(False))
    assert np.isfinite(run.metrics.val_loss).all()


def test_many_masks_are_paired_by_name():
    """Comparing every name with every mask would take many minutes."""
    names = [f"Cell{number}" for number in range(30_000)]
    masks = [Path(f"cell{n}{('', '_mask', '-MASK')[n % 3]}.png") for n in range(len(names))]
    assert _paired(names, masks[::-1]) == masks
    with pytest.raises(holdover.UserError, match="exactly one that is called a"):
        _paired(["a"], [Path("a.png"), Path("a_mask.png")])


def test_guidance_extrapolates_from_the_unconditional_model():
    run = holdover.train(*SMALL, model=Small())
    x, t, labels = jnp.ones((2, 8, 8, 1)), jnp.array([3, 500]), jnp.array([1, 2])
    told, free = (run.model.apply(run.variables, x, t, given) for given in (labels, None))
    guided = run.model.apply(run.variables, x, t, labels, 3.0, method="guided")
    assert_allclose(guided, 3 * told - 2 * free, atol=1e-5)
    assert_array_equal(*(run.sample(2, label=label, guidance=0) for label in (1, 2)))


def test_a_run_on_own_betas_resumes_exactly_without_their_file(monkeypatch, assert_same_run):
    betas = np.linspace(0.01, 0.3, 30)
    np.save("my betas.npy", betas)
    settings = (*SMALL, "noise.betas=my betas.npy", "diffusion.prediction=epsilon")
    unbroken = holdover.train(*settings, model=Small())

    def interrupted(feed, step, rows=Feed.rows):
        if step == 1:
            os.kill(os.getpid(), signal.SIGINT)
        return rows(feed, step)

    with monkeypatch.context() as patch:
        patch.setattr(Feed, "rows", interrupted)
        with pytest.raises(KeyboardInterrupt):
            holdover.train(*settings, "run_dir=stopped", model=Small())
    Path("my betas.npy").unlink()
    resumed = holdover.resume("stopped", model=Small())
    assert_same_run(resumed.path, unbroken.path)
    assert_array_equal(resumed.buffers.noise.betas, np.float32(betas))
    assert_array_equal(resumed.sample(2), unbroken.sample(2))


class Silent(nn.Module):
    @nn.compact
    def __call__(self, noisy, t):
        return 0 * self.param("idle", nn.initializers.zeros, ()) * noisy


@pytest.mark.parametrize("noise", ["linear", "cosine"])
def test_a_flat_folder_trains_and_its_loss_means_the_same_under_any_schedule(noise):
    """Where v is always 0, the error on white images is level + (1 - level) at every level."""
    Path("white").mkdir()
    for number in range(20):
        picture = Image.new("RGB", (20 + number, 20), "white")
        picture.putpixel((0, 0), (255, 255, 255 - 9 * number))
        picture.save(f"white/{number}.png")
    data = ("data=folder", "data.path=white", "data.size=32", "diffusion.conditional=false")
    run = holdover.train(*SMALL, *data, "epochs=1", f"noise={noise}", model=Silent())
    assert run.metrics.val_loss[0] == pytest.approx(1, abs=0.02)
    with pytest.raises(holdover.UserError, match="unconditional"):
        run.sample(1, label=0)
    with pytest.raises(holdover.UserError, match="guidance"):
        run.sample(1, guidance=2)


def test_a_schedule_that_stops_short_of_noise_gets_a_warning(cli):
    assert (
        "still 0.6"
        in cli(
            "train", *SMALL, "noise=linear", "noise.steps=50", "sample.steps=51", "model=mlp"
        ).err
    )


def test_group_norm_is_flaxs():
    x = 5 + jax.random.normal(jax.random.key(0), (2, 3, 5, 24))
    ours, theirs = GroupNorm(), nn.GroupNorm(8, epsilon=1e-5, use_fast_variance=False)
    variables = {"params": {"scale": jnp.arange(24.0) / 9, "bias": jnp.arange(24.0)}}
    assert_allclose(*(jax.jit(norm.apply)(variables, x) for norm in (ours, theirs)), atol=2e-5)


def test_the_unet_takes_any_size():
    model, x = UNet(3, (8, 16, 16), attention=(1,)), jnp.zeros((2, 13, 7, 3))
    found, _ = jax.eval_shape(model.init_with_output, jax.random.key(0), x, jnp.zeros(2, int))
    assert found.shape == x.shape


MISTAKES = {
    "noise.zero_terminal_snr=true diffusion.prediction=epsilon": "zero SNR",
    "noise.steps=2 model=mlp": "up to the schedule's 2",
    "noise.betas=betas.txt": "number 2 is 1.5",
    "noise.betas=absent.txt": "does not exist",
    "noise.beta_end=0.1": "not a key of noise=cosine",
    "noise=linear noise.beta_end=2": "noise.beta_end",
    "sample.eta=0.5": "no effect on dpm_solver",
    "sample.guidance=2 diffusion.label_dropout=0": "label_dropout",
    "data.normalize=true": "data.normalize",
    "model=lenet": "unet",
    "noise=flow diffusion.prediction=epsilon": "zero SNR",
    "noise=edm noise.sigma_max=0.001": "ratio rises",
    "noise=flow sample.spacing=leading model=mlp": "needs a table",
    "diffusion.sigma_data=1": "without diffusion.prediction=edm",
    "diffusion.times=lognormal": "did you mean log_normal",
    "model=dit model.heads=5": "multiple of 4 and of model.heads",
    "data=points": "choose model=mlp",
    "model.attention=[5]": "levels from 0 to 1",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_in_training_costs_one_line(mistake, cli):
    Path("betas.txt").write_text("0.1\n1.5\n0.2\n")
    assert MISTAKES[mistake] in cli("train", *SMALL, *mistake.split()).refusal()
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--steps 1001", "schedule's 1000"),
        ("--label 10", "no class is 10"),
        ("--sampler dim", "did you mean ddim"),
        ("--eta 0.5", "choose the sampler ddim"),
        ("--count 0", "count"),
        ("--count 1000000000000", "one picture holds"),
        ("--out grid.txt", ".png"),
    ],
)
def test_a_mistake_in_sampling_costs_one_line(flags, cause, run, cli):
    assert cause in cli("sample", run.path, "--out", "grid.png", *flags.split()).refusal()
    assert not list(Path().iterdir())
