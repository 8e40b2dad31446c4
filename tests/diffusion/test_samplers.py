"""Samplers, against diffusers' published values and a denoiser that is exactly right."""

from functools import cache, partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from holdover import UserError, diffusion
from holdover.diffusion import (
    Edit,
    NoiseSchedule,
    Process,
    ddim,
    ddpm,
    dpm_solver,
    edm,
    euler,
    flow,
    heun,
)
from holdover.diffusion.samplers import times_of

KEY = jax.random.key(1)
SAMPLERS = {
    "ddpm": partial(ddpm, key=KEY),
    "ddim": ddim,
    "ddim with eta": partial(ddim, eta=0.5, key=KEY),
    "dpm_solver": dpm_solver,
    "euler": euler,
    "heun": heun,
}
SPACINGS = ("leading", "trailing", "linspace")
RAMP = jnp.arange(768.0).reshape(4, 3, 8, 8) / 768
MEANS, WEIGHTS, STD = np.array([-1.0, 2.0]), np.array([0.25, 0.75]), 0.5


def levels(*arguments, **options):
    return jnp.asarray(np.float32(NoiseSchedule(*arguments, **options).tables()["alphas_cumprod"]))


@jax.jit
def toy(x, t):
    return x * (t / (t + 1))[:, None, None, None]


@pytest.mark.parametrize(("prediction", "total"), [("epsilon", 172.0067), ("v", 52.5302)])
def test_ddim_gives_the_published_values(prediction, total):
    x = ddim(toy, levels(), RAMP, steps=10, spacing="leading", prediction=prediction, clip=1)
    assert abs(x).sum() == pytest.approx(total, abs=1e-2)


@pytest.mark.parametrize(("prediction", "mean"), [("epsilon", 0.3301), ("v", 0.2251)])
def test_dpm_solver_gives_the_published_values(prediction, mean):
    settings = {"steps": 10, "spacing": "linspace", "prediction": prediction, "to_clean": False}
    assert abs(dpm_solver(toy, levels(), RAMP, **settings)).mean() == pytest.approx(mean, abs=1e-3)


def test_a_step_leads_to_the_next_timestep_that_is_visited():
    """With a constant guess of the sample, DDIM's x lies on one known curve."""
    seen, table = {}, levels()

    def constant(x, t):
        seen[int(t[0])] = float(x[0])
        return jnp.zeros_like(x)

    ddim(constant, table, jnp.ones(1), steps=13, prediction="sample")
    assert list(seen)[:2] == [999, 922]
    wanted = np.sqrt((1 - table[np.array(list(seen))]) / (1 - table[999]))
    assert_allclose(list(seen.values()), wanted, rtol=1e-5)


@pytest.mark.parametrize("process", [flow, [0.9, 0.5, 0.1]])
def test_a_sampler_may_draw_noise_several_times_at_one_level(process):
    @diffusion.sampler(steps=3)
    def draws(path, x):
        return [path.fresh_noise(x, level) for now, then in path for level in (now, now, then)]

    found = draws(toy, process, jnp.zeros(2000), key=KEY, prediction="v")
    assert_allclose(np.cov(found), np.eye(9), atol=0.12)


@pytest.mark.parametrize("skips_zero", [False, True])
@pytest.mark.parametrize("spacing", SPACINGS)
def test_timesteps_are_distinct_and_inside_the_table_for_every_count(skips_zero, spacing):
    for total, steps in [(1000, 1000), (1000, 999), *((50, n) for n in range(1, 51))]:
        visited = times_of(Process.of(np.ones(total) / 2), steps, spacing, skips_zero)
        assert len(visited) == steps
        assert visited == sorted(set(visited) & set(range(total)), reverse=True)


def exact_denoiser(process, prediction):
    """The posterior mean under a mixture of two Gaussians, in the form that is asked for."""

    @jax.jit
    def denoise(x, t):
        level = process.at(t)
        alpha, sigma = level.against(x[:, None])
        offsets, variance = x[:, None] - alpha * MEANS, (alpha * STD) ** 2 + sigma**2
        chances = jax.nn.softmax(np.log(WEIGHTS) - offsets**2 / (2 * variance))
        clean = (chances * (MEANS + alpha * STD**2 * offsets / variance)).sum(1)
        return level.target(prediction, clean, (chances * sigma * offsets / variance).sum(1))

    return denoise


@cache
def mixture_denoiser(kind, zero, prediction):
    return exact_denoiser(Process.of(levels(kind, zero_terminal_snr=zero)), prediction)


def quarter_circle(t):
    return np.cos(np.pi / 2 * t), np.sin(np.pi / 2 * t)


@cache
def on_the_mixture(name):
    """A process's exact denoiser, the process, and how to sample with them."""
    schedule, prediction, spacing = {
        "flow": (flow, "velocity", "trailing"),
        "edm": (edm, "edm", "linspace"),
        "own": (quarter_circle, "v", "trailing"),
        "cosine": (levels("cosine", steps=4096), "v", "trailing"),
    }[name]
    process = Process.of(schedule)
    return (
        exact_denoiser(process, prediction),
        process,
        {"prediction": prediction, "spacing": spacing},
    )


def quantiles(chances, alpha=1.0, sigma=0.0):
    """Those of the mixture at a level. An exact ODE solver maps each to the clean one's."""
    deviation = np.hypot(alpha * STD, sigma)
    x = np.linspace(-6, 6, 20_001) * deviation + np.linspace(-1, 2, 20_001) * alpha
    return np.interp(chances, stats.norm.cdf(x[:, None], alpha * MEANS, deviation) @ WEIGHTS, x)


def distance(sampler, denoiser, process, end, **how):
    """The Wasserstein distance of a solver's samples from the true distribution at `end`."""
    chances, (_, alpha, sigma) = (np.arange(400) + 0.5) / 400, process.at(1.0)
    start = jnp.asarray(quantiles(chances, alpha, sigma) / np.hypot(alpha, sigma), "f4")
    return abs(SAMPLERS[sampler](denoiser, process, start, **how) - quantiles(chances, *end)).mean()


ORDERS = {"euler": 1, "ddim": 1, "heun": 2, "dpm_solver": 2}


@pytest.mark.parametrize("name", ["flow", "edm", "own", "cosine"])
def test_each_solver_converges_to_the_mixture(name):
    denoiser, process, how = on_the_mixture(name)
    for sampler, order in ORDERS.items():
        found = distance(sampler, denoiser, process, (1, 0), steps=128, **how)
        assert found < (0.03 if order == 1 else 0.002), sampler


@pytest.mark.parametrize("name", ["flow", "edm", "own", "cosine"])
def test_each_solver_has_its_order(name):
    """An order holds between two noisy levels. At the ends, no step is short in log-SNR."""
    _, whole, how = on_the_mixture(name)
    process = Process(whole.alpha[384:-384], whole.sigma[384:-384], whole.is_discrete)
    denoiser, end = exact_denoiser(process, how["prediction"]), process.at(0)[1:]
    how = {"prediction": how["prediction"], "to_clean": False}
    for sampler, order in ORDERS.items():
        coarse, fine = (distance(sampler, denoiser, process, end, steps=n, **how) for n in (32, 64))
        assert np.log2(coarse / fine) == pytest.approx(order, abs=0.25), sampler


@pytest.mark.parametrize("name", ["flow", "edm", "own", "cosine"])
def test_ddpm_converges_to_the_mixture_at_first_order(name):
    (denoiser, process, how), count = on_the_mixture(name), 100_000
    start, wanted = jax.random.normal(jax.random.key(0), count), (np.arange(count) + 0.5) / count
    coarse, fine = (
        abs(np.sort(ddpm(denoiser, process, start, steps=n, key=KEY, **how)) - quantiles(wanted))
        for n in (16, 64)
    )
    assert np.log(coarse.mean() / fine.mean()) / np.log(4) == pytest.approx(1, abs=0.25)


def test_heun_on_edm_is_the_papers_algorithm():
    def denoised(x, sigma):
        return np.tanh(x / (1 + sigma))

    sigmas = [*np.linspace(80 ** (1 / 7), 0.002 ** (1 / 7), 18) ** 7, 0]
    start = np.linspace(-2, 2, 5)
    x = start * np.hypot(80, 1)
    for now, then in pairwise(sigmas):
        slope = (x - denoised(x, now)) / now
        guess = x + (then - now) * slope
        x = (
            x + (then - now) * (slope + (guess - denoised(guess, then)) / then) / 2
            if then
            else guess
        )
    how = {"prediction": "sample", "spacing": "linspace"}
    found = heun(lambda x, t: denoised(x, edm(t)[1]), edm, jnp.asarray(start), **how)
    assert_allclose(found, x, atol=1e-5)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(
    ("kind", "zero", "prediction", "spacing"),
    [
        ("linear", False, "epsilon", "leading"),
        ("cosine", False, "sample", "linspace"),
        ("scaled_linear", True, "v", "trailing"),
    ],
)
def test_an_exact_denoiser_recovers_a_mixtures_moments(sampler, kind, zero, prediction, spacing):
    table, start = (
        levels(kind, zero_terminal_snr=zero),
        jax.random.normal(jax.random.key(0), 20_000),
    )
    options = {"steps": 40 if sampler in ("dpm_solver", "heun") else 250, "spacing": spacing}
    denoiser = mixture_denoiser(kind, zero, prediction)
    x = np.asarray(SAMPLERS[sampler](denoiser, table, start, prediction=prediction, **options))
    mean = WEIGHTS @ MEANS
    assert x.mean() == pytest.approx(mean, abs=0.04)  # four standard errors
    assert x.var() == pytest.approx(WEIGHTS @ (MEANS - mean) ** 2 + STD**2, rel=0.05)
    assert np.mean(x > 0.5) == pytest.approx(WEIGHTS[1], abs=0.015)


def test_ddim_at_eta_one_is_ddpm():
    denoiser, x = mixture_denoiser("linear", False, "epsilon"), jnp.linspace(-2, 2, 9)
    both = [f(denoiser, levels(), x, steps=13, key=KEY) for f in (ddpm, partial(ddim, eta=1))]
    assert_allclose(*both, atol=1e-4)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_an_imperfect_epsilon_stays_bounded_under_the_cosine_schedule(sampler):
    x = SAMPLERS[sampler](lambda x, t: 0.9 * x, levels("cosine"), RAMP, steps=10, clip=1)
    assert abs(x).max() <= 1 + 1e-5


def test_with_a_key_each_a_sample_is_the_same_in_any_batch_and_under_jit():
    keys = jax.random.split(KEY, 4)

    def sample(table, x, keys):
        return ddpm(toy, table, x, steps=5, key=keys, prediction="v")

    whole = sample(levels(), RAMP, keys)
    assert_allclose(jax.jit(sample)(levels(), RAMP[2:], keys[2:]), whole[2:], atol=1e-5)


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (levels(zero_terminal_snr=True), {}, "zero SNR"),
        (levels(steps=20), {"steps": 21}, "schedule's 20"),
        (levels(), {"spacing": "trailng"}, "did you mean trailing"),
        (levels(), {"prediction": "x0"}, "epsilon, sample, v"),
        (flow, {}, "zero SNR"),
        (flow, {"prediction": "v", "spacing": "leading"}, "needs a table"),
        (flow, {"prediction": lambda alpha, sigma: (1, 1)}, "says nothing"),
        (flow, {"prediction": "v", "steps": 0}, "steps must be"),
        (levels(), {"eta": 0.5}, "key="),
        (levels(), {"eta": 2}, "eta must be from 0 to 1"),
        (levels(), {"clip": -1}, "clip must be a number above 0"),
        (levels(), {"steps": 2.5}, "steps: must be"),
        (np.array([2.0, 0.5]), {}, "alphas_cumprod must be from 0 to 1"),
    ],
)
def test_impossible_settings_are_refused(table, options, cause):
    with pytest.raises(UserError, match=cause):
        ddim(toy, table, RAMP, **options)


@cache
def gaussian_denoiser(correlation):
    """The posterior mean for two standard normal pixels with this correlation."""
    table, covariance = levels("cosine"), jnp.array([[1, correlation], [correlation, 1]])

    @jax.jit
    def denoise(x, t):
        level = table[t[0]]
        total = level * covariance + (1 - level) * jnp.eye(2)
        return jnp.sqrt(level) * x @ jnp.linalg.solve(total, covariance)

    return denoise, table


def edited(sampler, correlation, edit, steps=100):
    noise = jax.random.normal(jax.random.key(0), (20_000, 2))
    options = {"steps": steps, "prediction": "sample", "edit": edit}
    return np.asarray(SAMPLERS[sampler](*gaussian_denoiser(correlation), noise, **options))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_inpainting_keeps_what_is_known_and_fills_in_to_match(sampler):
    known = np.float32(1.3)
    alone, alike, opposed = (
        edited(sampler, correlation, Edit(np.array([known, 50]), np.array([False, True])))
        for correlation in (0, 0.9, -0.9)
    )
    assert all((x[:, 0] == known).all() for x in (alone, alike, opposed))
    # What lay under the mask leaves no trace, and a pixel without context is standard normal.
    assert (alone[:, 1].mean(), alone[:, 1].std()) == pytest.approx((0, 1), abs=0.04)
    # The method is approximate: the pixel moves towards its conditional mean, but not all the way.
    assert 0.4 < alike[:, 1].mean() / (0.9 * known) <= 1
    assert opposed[:, 1].mean() == pytest.approx(-alike[:, 1].mean(), abs=0.04)


@pytest.mark.parametrize("sampler", ["ddpm", "ddim", "dpm_solver"])
@pytest.mark.parametrize("strength", [0.25, 0.5])
def test_image_to_image_keeps_as_much_of_the_original_as_theory_says(sampler, strength):
    """For standard normal data, the ODE leaves x alone, and the SDE shrinks it a second time."""
    level = float(levels("cosine")[round(1000 * strength) - 1])
    x = edited(sampler, 0, Edit(2.0, strength=strength), steps=200)
    kept = level if sampler == "ddpm" else level**0.5
    assert (x.mean(), x.var()) == pytest.approx((2 * kept, 1 - kept**2), abs=0.03)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_an_edit_of_full_strength_is_plain_sampling(sampler):
    plain = edited(sampler, 0.9, None, steps=5)
    assert_allclose(edited(sampler, 0.9, Edit(3.0, strength=1), steps=5), plain, atol=1e-6)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (Edit(0.0, strength=1.5), "strength"),
        (Edit(0.0, strength=0.01), "0.01 of 5 steps is no step"),
        (Edit(np.zeros(3)), r"original of shape \(3,\) must fit \(20000, 2\)"),
    ],
)
def test_an_edit_that_cannot_be_made_is_refused(edit, cause):
    with pytest.raises(UserError, match=cause):
        edited("ddim", 0, edit, steps=5)
