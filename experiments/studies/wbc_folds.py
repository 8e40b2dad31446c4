"""Five folds of `wbc`, scored on their pooled predictions: every cell is tested exactly once.

.venv/bin/python experiments/studies/wbc_folds.py data.path=IMAGES data.labels=TABLE.csv
"""

import json
import sys
import tempfile

import numpy as np
from harness.recording import record

import holdover

FOLDS = 5


def confusion(fold: int, overrides: list[str]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        run = holdover.train("experiment=wbc", *overrides, f"data.fold={fold}", f"run_dir={folder}")
        return np.array(run.evaluate()["confusion"])


def main() -> None:
    pooled = np.sum([confusion(fold, sys.argv[1:]) for fold in range(FOLDS)], axis=0)
    f1 = 2 * np.diag(pooled) / (pooled.sum(0) + pooled.sum(1))
    results = {
        "images": int(pooled.sum()),
        "accuracy": round(np.trace(pooled) / pooled.sum(), 4),
        "macro_f1": round(f1.mean(), 4),
        "macro_f1_without_one_image_classes": round(f1[pooled.sum(1) > 1].mean(), 4),
        "confusion": pooled.tolist(),
    }
    print(json.dumps(results))
    record("wbc_folds", results)


if __name__ == "__main__":
    main()
