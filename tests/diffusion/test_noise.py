"""Noise schedules and loss weights, against their formulas and diffusers' published values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import holdover
from holdover.data.lists import read_numbers
from holdover.diffusion import Level, NoiseSchedule, Process, edm, flow
from holdover.diffusion.process import PREDICTIONS
from holdover.diffusion.training import log_normal, logit_normal, min_snr_weight, uniform

KINDS = ("linear", "scaled_linear", "cosine", "sigmoid")


def variables_of(schedule):
    return schedule.init(jax.random.key(0), jnp.ones(1), jnp.ones(1), jnp.zeros(1, int))


def test_the_posterior_variance_has_its_published_values():
    variance = holdover.buffers(variables_of(NoiseSchedule())).posterior_variance
    assert_allclose(np.asarray(variance)[[0, 487, 999]], [0, 0.00979, 0.02], atol=1e-5)


def test_each_curve_follows_its_formula():
    def betas(kind):
        return NoiseSchedule(kind, steps=3, beta_start=0.01, beta_end=0.09).tables()["betas"]

    assert_allclose(betas("linear"), [0.01, 0.05, 0.09])
    assert_allclose(betas("scaled_linear"), [0.01, 0.04, 0.09])
    assert_allclose(betas("sigmoid"), 0.01 + 0.08 / (1 + np.exp([6, 0, -6])))
    left = np.cos((np.array([0, 0.5]) + 0.008) / 1.008 * np.pi / 2) ** 2
    cosine = NoiseSchedule("cosine").tables()
    assert cosine["alphas_cumprod"][499] == pytest.approx(left[1] / left[0])
    assert cosine["betas"][-1] == 0.999


@pytest.mark.parametrize("kind", KINDS)
def test_tables_are_float32_buffers_rounded_once_from_float64(kind):
    variables = variables_of(NoiseSchedule(kind))
    assert list(variables) == ["batch_stats"]
    exact = np.cumprod(1 - NoiseSchedule(kind).tables()["betas"])
    levels = np.asarray(variables["batch_stats"]["alphas_cumprod"])
    assert levels.tobytes() == exact.astype(np.float32).tobytes()
    assert 0 < levels[-1] < levels[0] < 1


@pytest.mark.parametrize("kind", KINDS)
def test_zero_terminal_snr_shifts_and_scales_the_root(kind):
    plain, zero = (NoiseSchedule(kind, zero_terminal_snr=flag).tables() for flag in (False, True))
    root = np.sqrt(plain["alphas_cumprod"])
    wanted = np.interp(root, [root[-1], root[0]], [0, root[0]]) ** 2
    assert_allclose(zero["alphas_cumprod"], wanted, atol=1e-12)
    assert (zero["alphas_cumprod"][-1], zero["betas"][-1]) == (0, 1)
    assert np.isfinite(zero["posterior_variance"]).all()


def test_the_stored_tables_are_the_schedule():
    stored = variables_of(NoiseSchedule(betas=(0.36, 0.75)))
    noisy = NoiseSchedule("cosine").apply(stored, jnp.ones(2), jnp.full(2, 10.0), jnp.arange(2))
    assert_allclose(noisy, [0.8 + 6, 0.4 + 10 * 0.84**0.5], rtol=1e-6)


@pytest.mark.parametrize(
    "betas", [(0.1, 0), (0.1, 1.5), (0.1, np.nan), (0.1,), (1e-9, 0.1), (1, 1)]
)
def test_impossible_betas_are_refused(betas):
    with pytest.raises(holdover.UserError, match=r"noise\.betas"):
        NoiseSchedule(betas=betas).tables()


@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_a_perfect_prediction_gives_back_the_sample_and_the_noise(prediction):
    clean, noise = jnp.array([2.0, -1]), jnp.array([0.5, 3])
    level = Process.of([0.64, 0.36]).at([1, 0])
    assert_allclose(level.target("v", clean, noise), [0.3 - 1.6, 2.4 + 0.6], rtol=1e-6)
    for each in level, Process.of(flow).at([0.2, 0.9]), Process.of(edm).at([0.2, 0.6]):
        output = each.target(prediction, clean, noise)
        found = each.unmix(prediction, output, each.mix(clean, noise))
        assert_allclose(found, (clean, noise), rtol=1e-5)


def test_edms_prediction_has_the_papers_preconditioning_and_weight():
    sigma, d = np.array([0.01, 0.5, 30]), 0.5
    level, (clean, noise, output) = Level(0, sigma**0, sigma), np.sin(np.arange(9.0)).reshape(3, 3)
    z, total = clean + sigma * noise, sigma**2 + d**2
    denoised = d**2 / total * z + sigma * d / total**0.5 * output
    assert_allclose(level.unmix("edm", output, z)[0], denoised)
    assert_allclose(PREDICTIONS["edm"].inputs(z, level), (z / total**0.5, np.log(sigma) / 4), 1e-6)
    weighted = total / (sigma * d) ** 2 * (denoised - clean) ** 2
    assert_allclose((output - level.target("edm", clean, noise)) ** 2, weighted)


def test_a_function_is_kept_as_buffers_that_follow_its_formula():
    t, stored = np.linspace(0, 1, 777), holdover.buffers(variables_of(NoiseSchedule(edm)))
    level = Process.of({"alpha": stored.alpha, "sigma": stored.sigma}).at(t)
    root = 0.002 ** (1 / 7) + t * (80 ** (1 / 7) - 0.002 ** (1 / 7))
    assert_allclose((level.alpha, level.sigma), (t**0, root**7), rtol=1e-5)
    assert_allclose(Process.of(flow).at(t), (t, 1 - t, t), atol=1e-6)
    assert Process.of(lambda t: (jnp.cos(t * jnp.pi / 2), jnp.sin(t * jnp.pi / 2))).at(1).alpha == 0
    assert Process.of(lambda t: (1 - t**3, t**3)).sigma[1] == 4096.0**-3


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        (lambda t: (t, 1 - t + 1e-3), "rises at t = 0.000244"),
        (lambda t: (1 - t + 0.5 * np.sin(4 * np.pi * t) ** 2, t + 0.1), "ratio rises at"),
        (lambda t: (1 + t, 1 + t), "stays the same"),
        (lambda t: (1 - 2 * t, t), "at t = 0.5 alpha is -0.000488"),
        (lambda t: (np.where(t > 0.25, np.nan, 1), t), "at t = 0.25 alpha is nan"),
        (lambda t: (1 - t, np.maximum(t - 0.5, 0)), "sigma must be above 0"),
        (lambda t: t, r"to \(alpha, sigma\)"),
    ],
)
def test_a_function_that_is_no_process_is_refused(schedule, cause):
    with pytest.raises(holdover.UserError, match=cause):
        Process.of(schedule)


def test_times_have_their_distributions():
    key, table = jax.random.key(0), Process.of(NoiseSchedule().tables())
    steps = jax.vmap(lambda key: uniform(Process.of(np.ones(10) / 2), key, 3))
    drawn = np.asarray(steps(jax.random.split(key, 4000)))
    assert_allclose(np.bincount(drawn[:, 1]) / 4000, 0.1, atol=0.02)
    assert stats.kstest(uniform(Process.of(flow), key, 500), "uniform").statistic < 0.01
    assert stats.kstest(special.logit(logit_normal(table, key, 500)), "norm").statistic < 0.01
    for process in table, Process.of(edm), Process.of(flow):
        level = process.at(log_normal(process, key, 500))
        assert stats.kstest(-level.log_snr / 2, stats.norm(-1.2, 1.2).cdf).statistic < 0.01


def test_min_snr_weights_follow_the_paper_and_are_finite_at_zero_snr():
    level = Process.of([0.9, 0.5, 0]).at([2, 1, 0])  # SNR 0, 1 and 9
    wanted = {"epsilon": [1, 1, 5 / 9], "v": [0, 1 / 2, 5 / 10], "sample": [0, 1, 5]}
    for prediction, weights in wanted.items():
        assert_allclose(min_snr_weight(level, prediction, 5), weights, rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("0.0001\n0.01\n1\n", "utf-8"),
        ("My schedule\r\n\r\nbeta\r\n1e-4\r\n.01\r\n1\r\n", "utf-16"),
        ('"0,0001"\n"0,01"\n1\n', "utf-8-sig"),
        ("1,0E-04;0,01;1", "cp1252"),
        ("0.0001,0.01,1  # steep", "utf-8"),
        ("[0.0001, 0.01,\n 1]", "utf-8"),
        ("betas = [0.0001,\n0.01,1]", "utf-8"),
        ('{"betas": [1e-4, 0.01, 1]}', "utf-8"),
    ],
)
def test_betas_read_the_same_however_they_were_saved(text, encoding, tmp_path):
    (tmp_path / "betas.csv").write_bytes(text.encode(encoding))
    assert read_numbers("betas.csv", "noise.betas") == [0.0001, 0.01, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no numbers"),
        ("beta\nn/a\n0.1\n0.2", "line 2"),
        ("beta\n#DIV/0!\n0.1\n0.2", "line 2"),
        ("about 0.1\n0.2\n0.3", "line 1"),
        ("0.1\nhalf\n", "line 2"),
        ('beta\n""\n0.002\n0.0125\n', "line 2: a cell is empty"),
        ('0.1\n0.2\n""\n', "line 3: a cell is empty"),
        ("0.1,,0.3", "line 1: a cell is empty"),
        ("0,1;;0,3", "line 1: a cell is empty"),
        ("[0.1, , 0.3]", "line 1"),
        ("beta\nNA\n0.1", "line 2"),
        ("0;0.1\n1;0.2\n", "table"),
        ("0,0.1\n1,0.2", "table"),
    ],
)
def test_a_file_that_is_no_list_of_numbers_is_refused(text, cause, tmp_path):
    (tmp_path / "betas.txt").write_text(text)
    with pytest.raises(holdover.UserError, match=cause):
        read_numbers("betas.txt", "noise.betas")


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("Title\n\nbeta\n0.1\n\n0.3\n\n", "blank lines (5)"),
        ("beta\n\n0.1\n0.3\n", "blank lines (2)"),
        (",0.1,0.3\n", "line 1: its first cell is empty"),
    ],
)
def test_what_may_be_a_gap_or_layout_gets_a_warning(text, warning, tmp_path, caplog):
    (tmp_path / "betas.csv").write_text(text)
    assert read_numbers("betas.csv", "noise.betas") == [0.1, 0.3]
    assert warning in caplog.text
