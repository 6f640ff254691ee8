"""The end of a run: score the held-out splits, and write `metrics.json` and the report."""

import hashlib
import logging
from typing import Any

import numpy as np

import cdw_keras
from cdw_keras.data.dataset import Dataset
from cdw_keras.evaluation.label_errors import COLUMNS, likely_label_errors
from cdw_keras.evaluation.matching import compare, without_leaks
from cdw_keras.evaluation.metrics import headline, summarise
from cdw_keras.files import read_json, write_csv, write_json
from cdw_keras.reports.run_report import write_run_report
from cdw_keras.runs import Run
from cdw_keras.runtime.lite import LiteNetwork

FORMAT_VERSION = 1
log = logging.getLogger(__name__)


class _Remembering:
    """A `LiteNetwork` that runs a batch once only."""

    def __init__(self, network: LiteNetwork) -> None:
        self._network = network
        self._seen: dict[bytes, list[np.ndarray]] = {}

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        return self.outputs(batch)[0]

    def outputs(self, batch: np.ndarray) -> list[np.ndarray]:
        key = hashlib.sha256(batch.data).digest()
        if key not in self._seen:
            self._seen[key] = self._network.outputs(batch)
        return self._seen[key]


def finish(run: Run, dataset: Dataset) -> None:
    """Score with the export's default weights. Nothing before this scores the test split."""
    model = cdw_keras.load(run.folder)
    if not dataset.outlined:  # The scores and the doubts are then about the same crops.
        model.networks = {"classifier": _Remembering(model.networks["classifier"])}
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "weights": model.weights,
        "synthetic": dataset.synthetic,
    }
    results = {split: compare(model, dataset.split(split)) for split in ("val", "test")}
    leaking = run.leaking()
    for split, images in results.items():
        metrics[split] = summarise(images, model.labels, dataset.outlined)
        if clean := without_leaks(images, leaking):
            metrics[f"{split}_without_leaks"] = summarise(clean, model.labels, dataset.outlined)
    for name, scores in metrics.items():
        if isinstance(scores, dict):
            log.info("%s", headline(name, scores, model.weights, dataset.synthetic))
    doubts = likely_label_errors(model, dataset.samples, run.cross_validation_file)
    write_csv(run.folder / "label_errors.csv", COLUMNS, (doubt.row() for doubt in doubts))
    gate = read_json(run.folder / "export" / "checks.json", "Export the run again.")
    write_run_report(run, model, dataset, metrics, gate, results["val"], doubts)
    write_json(run.folder / "metrics.json", metrics)  # Last, because it marks the run finished.
