"""`precision` on devices with and without bfloat16 instructions."""

from itertools import product
from types import SimpleNamespace

import pytest
from PIL import Image

import holdover
from holdover.api.bench import bench
from holdover.api.setup import resolved
from holdover.config.compose import compose
from holdover.machine.devices import resolve_precision, warn_if_slower


@pytest.fixture
def cpu_with(monkeypatch):
    def pretend(flags):
        monkeypatch.setattr("holdover.machine.devices.cpu_fact", lambda *names: flags)
        return SimpleNamespace(platform="cpu")

    return pretend


def test_auto_takes_bf16_only_where_the_device_has_it(cpu_with, caplog):
    flags = ("avx2 avx512f", "avx2 avx512_bf16", "amx_bf16", "asimd bf16", "")
    found = [resolve_precision("auto", cpu_with(each)) for each in flags]
    assert found == ["fp32", "bf16", "bf16", "bf16", "fp32"]
    cards = [SimpleNamespace(platform="gpu", compute_capability=c) for c in ("7.5", "8.0", "12.0")]
    assert [resolve_precision("auto", card) for card in cards] == ["fp32", "bf16", "bf16"]
    assert not caplog.text


@pytest.mark.parametrize(("flags", "warns"), [("avx2", True), ("avx512_bf16", False)])
def test_bf16_is_kept_and_warns_where_it_is_slower(flags, warns, cpu_with, caplog):
    assert resolve_precision("bf16", cpu_with(flags)) == "bf16"
    warn_if_slower("bf16", cpu_with(flags))
    assert ("will be slower" in caplog.text) == warns


def test_a_run_records_what_auto_became_and_keeps_it_on_another_cpu(tiny, cpu_with, caplog):
    cpu_with("avx512_bf16")
    run = holdover.train(*tiny, "epochs=1", "precision=auto", "device=cpu")
    assert run.config.precision == "bf16"
    cpu_with("avx2")
    assert holdover.resume(run.path, "epochs=2").config.precision == "bf16"
    assert caplog.text.count("will be slower") == 1


@pytest.mark.parametrize(("width", "precision"), [(24, "fp32"), (32, "bf16")])
def test_on_a_cpu_auto_takes_bf16_from_two_million_parameters(width, precision, cpu_with):
    cpu_with("avx512_bf16")
    # ResNet-18 has 11.2 million at a width of 64, so 1.6 million at 24 and 2.8 million at 32.
    model = ["model=resnet", f"model.width={width}"]
    entries = compose(["experiment=digits", *model, "precision=auto", "device=cpu"])
    assert resolved(entries, {})["precision"] == precision


def test_a_task_that_auto_builds_twice_gives_its_warnings_once(cpu_with, caplog, tmp_path):
    cpu_with("avx512_bf16")
    for label, shade in product("ab", range(10)):
        (tmp_path / label).mkdir(exist_ok=True)
        Image.new("RGB", (8, 8), (shade * 20, ord(label), 0)).save(
            tmp_path / label / f"{shade}.png"
        )
    (tmp_path / "a" / "notes.pdf").touch()
    settings = ["experiment=images", f"data.path={tmp_path}", "model=resnet", "precision=auto"]
    assert resolved(compose([*settings, "batch_size=4", "device=cpu"]), {})["precision"] == "bf16"
    assert caplog.text.count(".pdf") == 1


def test_bench_takes_auto(tiny, cpu_with, monkeypatch):
    cpu_with("avx512_bf16")
    asked = []
    monkeypatch.setattr("holdover.api.bench.measure", lambda _, dtype, devices: asked.append(dtype))
    bench([*tiny, "precision=auto", "device=cpu"], None)
    assert asked == ["bfloat16"]


def test_bench_warns_too(tiny, cpu_with, monkeypatch, caplog):
    cpu_with("avx2")
    monkeypatch.setattr("holdover.api.bench.measure", lambda _, dtype, devices: None)
    bench([*tiny, "precision=bf16", "device=cpu"], None)
    assert "will be slower" in caplog.text


def test_a_sweep_whose_jobs_run_elsewhere_leaves_auto_to_them(tiny):
    assert resolved(compose([*tiny, "precision=auto"]), {}, device="cpu")["precision"] == "auto"
