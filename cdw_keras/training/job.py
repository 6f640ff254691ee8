"""The main job: check, split, train, export, evaluate and report."""

import contextlib
import io
import logging
import os
import platform
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cdw_keras._core.locks import locked
from cdw_keras.artifacts.run import Run, default_folder
from cdw_keras.data.readers import Data
from cdw_keras.deploy.job import export_run
from cdw_keras.masking.materials import Materials
from cdw_keras.training import small
from cdw_keras.training.materials import Teaching
from cdw_keras.training.recipe import Recipe
from cdw_keras.training.starting import Request

if TYPE_CHECKING:
    from cdw_keras.training.distribute import Strategy
    from cdw_keras.training.networks import OwnNetworks

log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]


def train(
    data: Data | None = None,
    out: PathLike | None = None,
    recipe: PathLike | Recipe | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    networks: OwnNetworks | None = None,
    strategy: Strategy | None = None,
    materials: Materials | None = None,
    examples: PathLike | None = None,
) -> Run:
    """Turn labelled images, or footage and names, into an exported, evaluated model.

    Args:
        data: What `--data` takes, or a list of such. Without it, synthetic scenes are rendered.
        out: The run folder, which must be new or empty. Defaults to a new folder in `runs/`.
        recipe: A built-in name, a TOML file or a `Recipe`.
        settings: Changes to the recipe by dotted key, such as {"segmenter.epochs": 5}.
        resume: Continue the run in `out` with its own recipe. If there is none and `data` is
            given, start it.
        networks: Your own "segmenter" or "classifier": a Keras model, or a function that builds
            one from an input shape and a number of outputs.
        strategy: A `tf.distribute` strategy. The default follows TF_CONFIG and the local GPUs.
        materials: Names, or a mapping from each name to a description. A teacher then labels
            `data`, into a folder beside the run. Without `data`, the teacher itself is exported as
            a classifier of whole photos.
        examples: For the teacher: a folder with a folder of a few photos for each material.

    Returns:
        The run, whose `folder` holds the report and the export. By default, whole photos also give
        a small int8 model, as a second run in its subfolder `small`.

    Example:
        >>> from cdw_keras.training import train
        >>> brief = {"classifier.epochs": 1, "classifier.size": 32, "classifier.steps": 5}
        >>> run = train("my_photos", "runs/new", recipe="synthetic", settings=brief)
        >>> (run.folder / "report.html").exists()
        True
    """
    # TensorFlow leaves oneDNN off on older processors, where it also trains faster.
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    request = Request(data, recipe, dict(settings or {}), networks or {})
    teaching = Teaching.of(request, materials, examples)
    name = "materials" if teaching and data is None else request.name
    folder = Path(out).expanduser() if out is not None else default_folder(name, resume)
    if strategy is None and os.environ.get("TF_CONFIG"):
        strategy = _distribute().choose_strategy()  # before TensorFlow's first operation
    if strategy and not _distribute().is_chief(strategy):
        return _assist(request, folder, strategy)
    with locked(folder), _in_float32():
        if teaching and teaching.whole_photos:
            return teaching.export(folder)
        if teaching:
            request = teaching.label(folder, resume)
        run = _lead(request, folder, resume, strategy)
        if student := small.pending(run, request.data):
            log.info("The large model is ready. It now teaches a small one.")
            with locked(folder / small.FOLDER):
                small.conclude(run, _lead(student, folder / small.FOLDER, True, strategy))
        return run


@contextlib.contextmanager
def _in_float32() -> Iterator[None]:
    """Build every layer in float32, even if the caller has set a mixed policy for Keras."""
    keras = sys.modules.get("keras")
    if keras is None:
        yield
        return
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)


def _lead(request: Request, folder: Path, resume: bool, strategy: Strategy | None) -> Run:
    started = time.monotonic()
    if resume and (Run.exists(folder) or request.data is None):
        run = Run.open(folder)
        if run.finished:
            if not small.pending(run, None):
                log.info("%s is already finished; nothing was changed.", folder)
            if strategy:
                _distribute().from_chief(strategy, _packed(folder, "run.json", "metrics.json"))
            return run
        plan = request.reopen(run)
    else:
        plan = request.start(folder, resume)
        small.promise(request, plan)

    from cdw_keras.training.fit import fit_stages
    from cdw_keras.training.summary import finish

    distribute = _distribute()
    strategy = strategy or distribute.choose_strategy()
    log.info("Training on %s", distribute.devices_of(strategy))
    with distribute.naming_failures():
        if distribute.spans_machines(strategy):
            wanted = ("*.json", "*.toml", "*.csv", "*.keras", "*.npz", "data/**/*.*")
            distribute.from_chief(strategy, _packed(folder, *wanted))
        trained = fit_stages(plan, request.own, strategy)
        plain = {name: distribute.local_copy(model, strategy) for name, model in trained.items()}
        export_run(plan.run, plan.dataset, plain)
        finish(plan.run, plan.dataset)
        distribute.from_chief(strategy)  # The others wait, since one that leaves stops them all.
    log.info("Done in %.1f minutes.", (time.monotonic() - started) / 60)
    return plan.run


def _distribute() -> Any:
    """The module, imported late: a mistake in the options should not wait for TensorFlow."""
    from cdw_keras.training import distribute

    return distribute


def _packed(folder: Path, *patterns: str) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for path in (path for pattern in patterns for path in folder.glob(pattern)):
            archive.write(path, path.relative_to(folder))
    return stream.getvalue()


def _assist(request: Request, folder: Path, strategy: Strategy) -> Run:
    """Train beside the chief, in a scratch copy of its run. The chief alone writes the real one."""
    from cdw_keras.training.distribute import from_chief, naming_failures
    from cdw_keras.training.fit import fit_stages

    with tempfile.TemporaryDirectory() as scratch, naming_failures(), _in_float32():
        with zipfile.ZipFile(io.BytesIO(from_chief(strategy))) as archive:
            archive.extractall(scratch)
        run = Run.open(Path(scratch))
        if not run.finished:
            fit_stages(request.reopen(run), request.own, strategy)
            from_chief(strategy)
    return replace(run, folder=folder)
