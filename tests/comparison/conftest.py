import copy
import itertools
import json

import pytest
import yaml

CONFIG = {
    "experiment": "fetch_reach",
    "task": "reinforce",
    "seed": 0,
    "epochs": 3,
    "device": "auto",
    "checkpoint": {"every": 1},
    "schedule": {"name": "step", "base_lr": 0.001, "gamma": 0.1, "stepsize": 300, "horizon": 900},
    "agent": {"name": "ddpg", "gamma": 0.98},
}
INFO = {
    "format": 1,
    "status": "finished",
    "versions": {"jax": "0.10.2", "jaxlib": "0.10.2"},
    "commit": "a" * 40,
    "device": "cpu",
    "cpu": "Xeon",
    "threads": 2,
    "jobs": 1,
    "fingerprint": "f0",
    "main_metrics": ["success_rate", "return"],
}


@pytest.fixture
def add_run(tmp_path):
    """Writes the next job of a sweep in tmp_path. Keywords are logged values, one an epoch."""
    jobs = itertools.count()

    def add(overrides=None, info=None, **logged):
        folder = tmp_path / str(next(jobs))
        folder.mkdir()
        config = copy.deepcopy(CONFIG) | {"run_dir": str(folder)}
        for key, value in (overrides or {}).items():
            group, _, leaf = key.rpartition(".")
            (config.setdefault(group, {}) if group else config)[leaf] = copy.deepcopy(value)
        (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        (folder / "run.json").write_text(json.dumps(INFO | (info or {})))
        logged = logged or {"success_rate": [0.1, 0.5, 0.9]}
        with (folder / "metrics.jsonl").open("w") as log:
            for epoch, values in enumerate(zip(*logged.values(), strict=True), start=1):
                row = {"epoch": epoch, "env_steps": 100 * epoch, "total_time": 10.0 * epoch}
                row |= {n: v for n, v in zip(logged, values, strict=True) if v is not None}
                print(json.dumps(row), file=log)
        return folder

    return add


@pytest.fixture
def add_group(add_run):
    """Writes one run for each score, with the agent's name as the only choice.

    No two runs share a seed, unless `seeds` says so.
    """
    fresh = itertools.count(100)

    def add(name, scores, overrides=None, value="success_rate", seeds=fresh):
        return [
            add_run({"agent.name": name, "seed": seed} | (overrides or {}), **{value: [score]})
            for score, seed in zip(scores, seeds, strict=False)
        ]

    return add


@pytest.fixture
def write(tmp_path):
    def file(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return file
