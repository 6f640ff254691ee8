"""How many pairs of TrashNet photos of one object does the default split part?

    python benchmarks/split_leaks.py TRASHNET/images

`trashnet_pairs.csv` is model-labelled. The grouping was tuned on its "tune" pairs only.
"""

import csv
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from cdw_keras.checking import check_dataset
from cdw_keras.data.readers import read_dataset
from cdw_keras.data.splits import assign_splits

TARGET = 0.10
SEEDS = 20


def main() -> None:
    with Path(__file__).with_name("trashnet_pairs.csv").open() as stream:
        pairs = list(csv.DictReader(stream))
    samples = check_dataset(read_dataset(sys.argv[1])).dataset.samples
    methods = {
        "default": [replace(sample, split=None) for sample in samples],
        "random": [replace(sample, split=None, group=sample.name) for sample in samples],
    }
    for method, unsplit in methods.items():
        splits = [{s.name: s.split for s in assign_splits(unsplit, seed=k)} for k in range(SEEDS)]
        for use in ("tune", "test"):
            chosen = [pair for pair in pairs if pair["use"] == use]
            parted = np.array([[s[p["first"]] != s[p["second"]] for p in chosen] for s in splits])
            draws = np.random.default_rng(0).choice(parted.mean(axis=0), (2000, len(chosen)))
            low, high = np.percentile(draws.mean(axis=1), (2.5, 97.5))
            print(
                f"{method} split, {len(chosen)} {use} pairs: {parted[0].mean():.1%} parted with "
                f"seed 0, {parted.mean():.1%} ({low:.1%}–{high:.1%}) over {SEEDS} seeds; "
                f"target {TARGET:.0%}"
            )


if __name__ == "__main__":
    main()
