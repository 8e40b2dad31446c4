"""Memory and compilations over the jobs of one sweep in one process (Linux).

    python experiments/benchmarks/sweep_memory.py

PPO's seeds train for two epochs, since memory could grow with the jobs, and not with their length.
"""

import contextlib
import io
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any
from unittest.mock import patch

import numpy as np
from harness.commands import resident_mb
from harness.recording import record

JOB = [
    *("experiment=gym", "env.id=Pendulum-v1", "env.max_episode_steps=10", "agent=ddpg"),
    *("epochs=2", "batch_size=16", "agent.hidden=[16]", "eval.episodes=2", "device=cpu"),
    *("rl.cycles_per_epoch=3", "rl.steps_per_cycle=10", "rl.updates_per_cycle=4"),
    "rl.random_steps=10",
    "replay.capacity=1000000",  # large enough that one leaked state a job would show
]
SWEEPS = {
    "200 seeds of PPO": ["experiment=ppo", "device=cpu", "epochs=2", "seed=range(200)"],
    "30 seeds": [*JOB, "seed=range(30)"],
    "30 configs": [*JOB, "agent.hidden=" + ",".join(f"[{width}]" for width in range(16, 46))],
}
SETTLED = 15  # jobs after which every bounded cache is full


def measure(overrides: list[str]) -> dict[str, Any]:
    import jax

    from holdover.sweeps import driver

    events: list[str] = []
    memory, compiled = [], []

    def after_job(*_: object) -> None:
        memory.append(resident_mb(os.getpid()))
        compiled.append(sum("backend_compile" in event for event in events))
        events.clear()

    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration_secs, **_: events.append(event)
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(driver, "say_ended", after_job),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        driver.start_sweep([*overrides, f"run_dir={folder}"])
    growth = np.polyfit(range(SETTLED, len(memory)), memory[SETTLED:], 1)[0]
    return {"resident_mb": memory, "mb_per_job": round(growth, 2), "compilations": compiled}


def main() -> None:
    results = {}
    for name, overrides in SWEEPS.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            found = results[name] = fresh.submit(measure, overrides).result()
        memory, compiled = found["resident_mb"], found["compilations"]
        print(
            f"{name}: {memory[0]:.0f}, {memory[SETTLED - 1]:.0f} and {memory[-1]:.0f} MB "
            f"after jobs 1, {SETTLED} and {len(memory)}; then {found['mb_per_job']:+.2f} MB a job; "
            f"{compiled[0]} compilations in the first job and {sum(compiled[1:])} in the others"
        )
    record("sweep_memory", results)


if __name__ == "__main__":
    main()
