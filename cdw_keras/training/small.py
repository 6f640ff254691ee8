"""The small model that default training on whole photos distils from its large one."""

import logging
import os
from typing import Any

import pandas as pd

from cdw_keras._core.files import write_csv
from cdw_keras.artifacts.loading import weights_file
from cdw_keras.artifacts.manifest import find_export
from cdw_keras.artifacts.run import METRICS, Run
from cdw_keras.artifacts.versions import Format
from cdw_keras.data.readers import Data
from cdw_keras.evaluation.metrics import show
from cdw_keras.training.plan import Plan
from cdw_keras.training.starting import Request

log = logging.getLogger(__name__)
FOLDER = "small"
# Its settings, until it is finished.
PENDING = Format("small.json", "Delete it, and train again with this run as --teacher.")
_SHARED = ("seed", "licence", "precision", "split.", "segmenter.", "classifier.epochs")


def promise(request: Request, plan: Plan) -> None:
    """Note it in a new run, unless the user has chosen the classifier in any way."""
    usual = request.recipe in (None, "default") and not request.own
    usual &= all(key.startswith(_SHARED) for key in request.settings)
    if usual and not plan.dataset.outlined and not os.environ.get("TF_CONFIG"):
        stated = plan.recipe.settings()
        PENDING.write(plan.run.folder, {key: stated[key] for key in request.settings})


def pending(large: Run, data: Data | None) -> Request | None:
    """What is still to be trained. `data` is given if it may have moved."""
    if not (large.folder / PENDING.file).exists():
        return None
    if Run.exists(large.folder / FOLDER):  # It has its own copy of the teacher.
        return Request(data, None, {}, {})
    settings = PENDING.read(large.folder, dict) | {"classifier.teacher": large.folder}
    return Request(data or large.data, None, settings, {})


def conclude(large: Run, small: Run) -> None:
    """Put the two models' scores side by side."""
    table = pd.DataFrame([_row("large", large), _row("small", small)]).fillna("")
    write_csv(large.folder / "models.csv", list(table), table.to_dict("records"))
    log.info("%s", table.set_index("model").T.to_string())
    (large.folder / PENDING.file).unlink()


def _row(name: str, run: Run) -> dict[str, Any]:
    weights, metrics = run.spec.default_weights, METRICS.read(run.folder, dict)
    size = weights_file(find_export(run.folder), "classifier", weights).stat().st_size
    row = {"model": name, "weights": weights, "MB": round(size / 1e6, 1)}
    scored = {split: scores for split, scores in metrics.items() if isinstance(scores, dict)}
    return row | {f"accuracy, {split}": show(s["accuracy"]) for split, s in scored.items()}
