"""The package as it is installed and imported."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import holdover.cli; holdover.cli.main(['--help'])", {"jax", "hydra", "numpy", "rich"}),
        (
            "import holdover; holdover.schedules, holdover.layers, holdover.diffusion",
            {"hydra", "orbax.checkpoint", "mujoco", "gymnasium"},
        ),
    ],
)
def test_imports_are_lazy(code, absent):
    loaded = python("-c", f"{code}; import sys; print(*sys.modules)").split()
    assert not absent & set(loaded)


@pytest.fixture(scope="module")
def source(root, tmp_path_factory):
    """A git repository of the package's files as they are now."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("src", "conf"):
        shutil.copytree(root / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "test"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.installed
@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_an_installed_copy_trains_from_any_folder(form, source, tmp_path):
    package = f"git+file://{source}"
    if form != "git":
        python("-m", "build", f"--{form}", "--no-isolation", "--outdir", "dist", source)
        (package,) = Path("dist").iterdir()
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-compile")
    python("-m", "pip", "install", *offline, "--target", "site", package)
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    # This is the README's first job, FetchReach by the installed command, cut short.
    short = "epochs=1", "rl.cycles_per_epoch=2", "rl.random_steps=50", "eval.episodes=2"
    python("site/bin/holdover", "train", *short, "run_dir=run", env=env)
    where = "from holdover.config.compose import conf_folder; print(conf_folder())"
    code = f"import holdover; r = holdover.load('run'); print(r.config.env.id, r.epoch); {where}"
    conf = str(tmp_path / "site/holdover/conf")
    assert python("-c", code, env=env).splitlines() == ["FetchReach-v4 1", conf]


def test_the_reference_of_config_keys_is_current_and_explains_every_key(root):
    page = runpy.run_path(str(root / "scripts" / "config_reference.py"))["page"]()
    assert page == (root / "docs" / "config.md").read_text(), "run `make reference`"
    assert [line for line in page.splitlines() if line.endswith("|  |")] == []


COMMANDS = ("train", "resume", "eval", "predict", "sample", "inspect", "compare")
COMMANDS += ("import-darknet", "export", "bench", "doctor")


def test_help_lists_every_command_and_each_has_its_own(cli, capsys):
    listed = cli("--help").out
    for command in COMMANDS:
        assert f"\n    {command}" in listed
        with pytest.raises(SystemExit, match="0"):
            cli(command, "--help")
        assert f"usage: holdover {command}" in capsys.readouterr().out


def test_a_second_command_finds_the_compiled_code(spawn, tiny, tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    env |= {"HOLDOVER_CACHE": str(tmp_path / "cache"), "JAX_LOG_COMPILES": "1"}
    command = ("train", *tiny, "agent=ddpg", "epochs=1")
    first = spawn(*command, env=env).communicate()[1]
    (torn,) = tmp_path.glob("cache/compiled/*/jit_init-*-cache")
    os.truncate(torn, 100)  # as a kill in mid-write leaves it
    torn.with_name(torn.name.replace("-cache", "-atime")).unlink()
    second = spawn(*command, env=env).communicate()[1]
    assert "Error reading" not in second
    hit = "cache hit for 'jit__learn'"
    assert (hit in first, hit in second) == (False, True)
