"""The main job: check, split, train, export, evaluate and report."""

import logging
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cdw_keras import __version__
from cdw_keras.data.checking import check_dataset
from cdw_keras.data.dataset import Dataset
from cdw_keras.data.readers import read_dataset
from cdw_keras.data.remote import locate
from cdw_keras.data.splits import require_all_splits
from cdw_keras.data.synthetic import write_scenes
from cdw_keras.errors import UserError
from cdw_keras.files import write_text
from cdw_keras.runs import Run, default_folder
from cdw_keras.training import sizing
from cdw_keras.training.recipe import Recipe, load_recipe

log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]


def train(
    data: PathLike | None = None,
    out: PathLike | None = None,
    recipe: PathLike | Recipe | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
) -> Run:
    """Turn labelled images into an exported, evaluated model, and return its run.

    Args:
        data: What `--data` takes. Without it, synthetic scenes are rendered.
        out: The run folder, which must be new or empty. Defaults to a new folder in `runs/`.
        recipe: A built-in name, a TOML file or a `Recipe`.
        settings: Changes to the recipe by dotted key, such as {"segmenter.epochs": 5}.
        resume: Continue the run in `out` with its own recipe. If there is none and `data` is
            given, start it.
    """
    started = time.monotonic()
    name = Path(os.path.abspath(data)).stem if data is not None else "synthetic"  # noqa: PTH100
    folder = Path(out).expanduser() if out is not None else default_folder(name, resume)
    if resume and (Run.exists(folder) or data is None):
        run = Run.open(folder)
        if run.finished:
            log.info("%s is already finished; nothing was changed.", folder)
            return run
        dataset = run.dataset(data)
        resolved = _stored_recipe(run, dataset, recipe, dict(settings or {}))
    else:
        _require_unused(folder)
        chosen = load_recipe(recipe or ("synthetic" if data is None else "default"))
        run, dataset, resolved = _start(data, folder, chosen.replace(dict(settings or {})))

    from cdw_keras.deploy.exporting import export_run  # These import TensorFlow, which is slow.
    from cdw_keras.training import fit
    from cdw_keras.training.summary import finish

    stages = {"segmenter": fit.fit_segmenter, "classifier": fit.fit_classifier}
    for stage in run.spec.input_shapes:
        if not run.keras_file(stage).exists():
            stages[stage](dataset, resolved, run)
    export_run(run, dataset)
    finish(run, dataset)
    log.info("Done in %.1f minutes.", (time.monotonic() - started) / 60)
    return run


def _require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        also = ", or --resume to continue it" if Run.exists(folder) else ""
        raise UserError(f"{folder} already exists and is left as it is. Give another --out{also}.")


def _start(data: PathLike | None, folder: Path, recipe: Recipe) -> tuple[Run, Dataset, Recipe]:
    """Check the data and create the run. A mistake found on the way leaves no folder behind."""
    with tempfile.TemporaryDirectory() as scratch:
        if data is None:
            log.info("No --data was given, so this run trains on synthetic scenes.")
        dataset = read_dataset(write_scenes(Path(scratch, "data")) if data is None else data)
        checked = check_dataset(dataset, seed=recipe.seed, **asdict(recipe.split))
        dataset = checked.dataset
        require_all_splits(dataset)
        recipe = sizing.resolve(recipe, dataset)
        provenance = {
            "cdw_keras": __version__,
            "data": dataset.name,
            "synthetic": dataset.synthetic,
            "training_images": len(dataset.split("train")),
            "training_pieces": dict(sorted(dataset.counts("train").items())),
            "seed": recipe.seed,
            "classifier": recipe.classifier.network,
            "pretrained": Path(recipe.classifier.weights).name,
        }
        spec = replace(sizing.describe(recipe, dataset), provenance=provenance)

        from cdw_keras.training.fit import build_classifier

        build_classifier(recipe, spec)  # Weights that fail should fail now.
        checked.write(Path(scratch))
        write_text(Path(scratch, "recipe.toml"), recipe.toml())
        _require_unused(folder)
        shutil.copytree(scratch, folder, dirs_exist_ok=True)
    run = Run.create(folder, "data" if data is None else locate(data), spec)
    log.info("Training into %s", folder)
    return run, run.dataset() if data is None else dataset, recipe


def _stored_recipe(
    run: Run, dataset: Dataset, recipe: PathLike | Recipe | None, settings: dict[str, Any]
) -> Recipe:
    """The run's recipe, provided that the options given now do not contradict it."""
    stored = load_recipe(run.folder / "recipe.toml")
    asked = sizing.resolve(load_recipe(recipe or stored).replace(settings), dataset).settings()
    for key, value in stored.settings().items():
        if asked[key] != value:
            raise UserError(
                f"{run.folder} was started with {key} = {value!r}, not {asked[key]!r}. Resume "
                "with --out and --resume alone, or start a new run."
            )
    return stored
