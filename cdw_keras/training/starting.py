"""Creating a run, and opening one again if nothing has changed."""

import logging
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from cdw_keras._core.errors import UserError
from cdw_keras._core.files import write_text
from cdw_keras._core.locks import is_empty
from cdw_keras._core.parsing import read_table, read_text
from cdw_keras.artifacts.manifest import GENERAL, find_export
from cdw_keras.artifacts.recipes import RECIPE_FILE, parse_recipe
from cdw_keras.artifacts.run import Run
from cdw_keras.artifacts.seen import Seen
from cdw_keras.checking import Checked, check_dataset
from cdw_keras.checking.saved import present_data, saved_dataset
from cdw_keras.data.dataset import Dataset
from cdw_keras.data.readers import Data, read_dataset, sources_of
from cdw_keras.data.remote import locate
from cdw_keras.data.splits import apply_saved, lacking_split, require_all_splits
from cdw_keras.data.synthetic import write_scenes
from cdw_keras.deploy.describing import describe
from cdw_keras.deploy.job import with_outlines
from cdw_keras.training.plan import Plan
from cdw_keras.training.recipe import Recipe, flatten, load_recipe

_STARTING = ".starting"  # marks a folder whose run was cut off before run.json was written
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """The arguments of `train`."""

    data: Data | None
    recipe: str | os.PathLike[str] | Recipe | None
    settings: dict[str, Any]
    own: Mapping[str, Any]

    def __post_init__(self) -> None:
        if other := set(self.own) - {"segmenter", "classifier"}:
            raise UserError(f"networks has the key {other.pop()!r}. Give segmenter or classifier.")

    @property
    def name(self) -> str:
        if self.data is None:
            return "synthetic"
        return Path(os.path.abspath(sources_of(self.data)[0])).stem  # noqa: PTH100

    def _asked(self, base: str | os.PathLike[str] | Recipe) -> Recipe:
        for stage in self.own:
            if self.settings.get(f"{stage}.network", "own") != "own":
                raise UserError(f"{stage}.network is set, but the {stage} is yours. Leave one out.")
        return load_recipe(self.recipe or base).replace(self.settings)

    def start(self, folder: Path, resume: bool) -> Plan:
        """Check the data and create the run. A mistake found on the way leaves no folder behind."""
        require_unused(folder, resume)
        usual = "fine-tune" if self.settings.get("start_from") else "default"
        usual = "distil" if self.settings.get("classifier.teacher") else usual
        recipe = self._asked("synthetic" if self.data is None else usual)
        if self.recipe in ("distil", "household") and not recipe.classifier.teacher:
            raise UserError(f"--recipe {self.recipe} needs a teacher. Give --teacher RUN.")
        exports = [find_export(m) for m in (recipe.start_from, recipe.classifier.teacher) if m]
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            if self.data is None:
                log.info("No --data was given, so this run trains on synthetic scenes.")
            dataset = read_dataset(
                write_scenes(scratch / "data") if self.data is None else self.data
            )

            # These import TensorFlow, for which a mistake in the options or files should not wait.
            from cdw_keras.training.networks import prepare_networks
            from cdw_keras.training.resolving import (
                labels_of,
                require_known_network,
                resolve,
                starts_from_general,
            )
            from cdw_keras.training.speedups import choose_allocator

            require_known_network(recipe)
            choose_allocator(recipe)
            general = dataset.outlined and starts_from_general(recipe, self.own)
            checked, seen = _checked(dataset, recipe, exports, general)
            dataset = with_outlines(checked.dataset, scratch)
            recipe = resolve(recipe, dataset, self.own)
            places = (
                ["data"] if self.data is None else [str(locate(s)) for s in sources_of(self.data)]
            )
            data = places[0] if len(places) == 1 else places
            run = Run(scratch, data, labels_of(recipe, dataset), recipe.tables())
            plan = Plan(run, recipe, dataset, describe(run, dataset))
            prepare_networks(plan, self.own)
            checked.write(scratch)
            write_text(scratch / RECIPE_FILE, recipe.toml())
            if seen:
                seen.write(scratch)
            (folder / _STARTING).touch()
            shutil.copymode(folder, scratch)  # or the run would be as private as a temporary folder
            shutil.copytree(scratch, folder, dirs_exist_ok=True)
        run = replace(run, folder=folder)
        run.write()
        (folder / _STARTING).unlink()
        log.info("Training into %s", folder)
        return replace(plan, run=run, dataset=saved_dataset(run) if self.data is None else dataset)

    def reopen(self, run: Run) -> Plan:
        """Provided that the run's data, its recipe and the options given now are the same."""
        present = present_data(run, self.data)
        dataset = apply_saved(present, run.folder)
        audit = read_table(run.folder / "audit.csv", {k: (k,) for k in ("path", "split")}, ["path"])
        known = {row["path"] for _, row in audit or ()}
        if added := [sample.name for sample in present.samples if sample.name not in known]:
            raise UserError(
                f"{added[0]} was added to {dataset.root} since {run.folder} was started. Move it "
                "away, or start a new run."
            )
        stored, file = Recipe.of(run.recipe, run.folder / "run.json"), run.folder / RECIPE_FILE
        on_disk = stored.replace(dict(flatten(parse_recipe(read_text(file), file))), str(file))
        _require_same(run, stored, on_disk, "Restore its recipe.toml")
        asked = self._asked(stored)
        asked = asked.replace({f"{stage}.network": "own" for stage in self.own})
        _require_same(run, stored, asked, "Resume with --out and --resume alone")

        from cdw_keras.training.speedups import choose_allocator

        choose_allocator(stored)
        for leftover in (*run.folder.glob(".partial-*"), *run.folder.glob(_STARTING)):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        dataset = with_outlines(dataset)
        return Plan(run, stored, dataset, describe(run, dataset))


def _checked(
    dataset: Dataset, recipe: Recipe, exports: list[Path], general: bool
) -> tuple[Checked, Seen]:
    """Split the data so that what the earlier models have seen tests nothing.

    The user did not ask for the general segmenter, so what it has seen must not stop the run.
    """
    seen = Seen.inherited(exports + [GENERAL] * general)
    earlier = {digest: use.split for digest, use in seen.items()}
    checked = check_dataset(dataset, seed=recipe.seed, earlier=earlier, **asdict(recipe.split))
    if general and lacking_split(checked.dataset):
        known = Seen.of(GENERAL)
        if any(sample.sha256 in known for sample in checked.dataset.samples):
            log.warning(
                "The general segmenter has learned these images, which flatters the scores."
            )
            return _checked(dataset, recipe, exports, general=False)
    require_all_splits(checked.dataset, earlier)
    return checked, seen


def _require_same(run: Run, stored: Recipe, other: Recipe, remedy: str) -> None:
    """An "auto" stands for what the run chose."""
    started_with = stored.settings()
    for key, now in other.settings().items():
        if now not in ("auto", value := started_with[key]):
            raise UserError(
                f"{run.folder} was started with {key} = {value!r}, not {now!r}. {remedy}, or "
                "start a new run."
            )


def require_unused(folder: Path, resume: bool) -> None:
    cut_off = (folder / _STARTING).exists()
    if not is_empty(folder) and not (resume and cut_off):
        also = ", or --resume to continue it" if cut_off or Run.exists(folder) else ""
        raise UserError(f"{folder} already exists and is left as it is. Give another --out{also}.")
