"""`fetch_classic` epochs beside Stable-Baselines3's and SBX's, in turns; and two whole commands.

    .venv/bin/python experiments/rl_speed.py .venv-peers/bin/python

Each side's first epoch is a warm-up and is not counted. No side's time includes evaluation.
"""

import argparse
import json
import tempfile
from statistics import median
from typing import Any

from commands import HOLDOVER, PEERS, measure
from recording import record

from holdover.runs.folder import RunFolder

PEERS_OF = {"td3": ("stable_baselines3", "sbx"), "sac": ("sbx",)}
TIMES = ("epoch_time", "collect_time", "update_time")


def holdover_epochs(agent: str, epochs: int, *overrides: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        settings = ("experiment=fetch_classic", f"agent={agent}", f"epochs={epochs}", *overrides)
        peak_mb = measure(HOLDOVER, "train", *settings, "device=cpu", f"run_dir={folder}").peak_mb
        rows = RunFolder.open(folder).rows()[1:]
    return {name: round(median(row[name] for row in rows), 2) for name in TIMES} | {
        "peak_mb": peak_mb
    }


def peer_epochs(python: str, library: str, agent: str, epochs: int) -> dict[str, Any]:
    found = json.loads(
        measure(python, PEERS / "fetch_epochs.py", library, agent.upper(), epochs).out
    )
    assert found["work"] == {"step": 2000 * epochs, "env_steps": 2500 * epochs}, found["work"]
    return {"epoch_time": round(median(found["seconds"][1:]), 2), "versions": found["versions"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has the peers")
    parser.add_argument("--epochs", type=int, default=3)
    python, epochs = vars(parser.parse_args()).values()
    results: dict[str, Any] = {}
    for agent, libraries in PEERS_OF.items():
        serial = holdover_epochs(agent, epochs)
        peers = {library: peer_epochs(python, library, agent, epochs) for library in libraries}
        ours = {"serial": serial, "overlap": holdover_epochs(agent, epochs, "rl.overlap=true")}
        for own in ours.values():
            own["speedup"] = {
                n: round(p["epoch_time"] / own["epoch_time"], 2) for n, p in peers.items()
            }
        results[agent] = ours | peers
    with tempfile.TemporaryDirectory() as folder:
        results["default_run_seconds"] = measure(HOLDOVER, "train", f"run_dir={folder}").seconds
    results["help_seconds"] = median(measure(HOLDOVER, "--help").seconds for _ in range(5))
    print(json.dumps(results, indent=2))
    record("rl_speed", results)


if __name__ == "__main__":
    main()
