"""A run folder: where its files lie, and the data that it was trained on."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass
from pathlib import Path

from cdw_keras.data.audit import clean
from cdw_keras.data.dataset import Dataset
from cdw_keras.data.readers import read_dataset
from cdw_keras.data.splits import apply_saved, read_splits
from cdw_keras.errors import UserError
from cdw_keras.files import read_versioned, write_json
from cdw_keras.runtime.spec import Spec

FORMAT_VERSION = 2  # 2 added settings, each with a default
RUN_FILE = "run.json"


@dataclass(frozen=True)
class Run:
    folder: Path
    data: str  # an absolute path, or one within the folder
    spec: Spec

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / RUN_FILE).is_file()

    @staticmethod
    def create(folder: Path, data: str | os.PathLike[str], spec: Spec) -> Run:
        run = Run(folder, os.fspath(data), spec)
        content = {"format_version": FORMAT_VERSION, "data": run.data, "spec": asdict(spec)}
        write_json(folder / RUN_FILE, content)
        return run

    @staticmethod
    def open(folder: Path) -> Run:
        if not Run.exists(folder):
            raise UserError(f"{folder} is not a run folder. Give the --out folder of `train`.")
        remedy = "Restore it from a copy, or train again."
        content = read_versioned(folder / RUN_FILE, FORMAT_VERSION, remedy)
        try:
            return Run(folder, content["data"], Spec.from_dict(content["spec"]))
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{folder / RUN_FILE} is damaged ({error!r}). {remedy}") from error

    @property
    def finished(self) -> bool:
        return (self.folder / "metrics.json").exists()

    def keras_file(self, stage: str) -> Path:
        return self.folder / f"{stage}.keras"

    def checkpoint(self, stage: str) -> Path:
        return self.folder / f"{stage}.checkpoint.npz"

    def logs(self, stage: str) -> Path:
        return self.folder / "logs" / stage

    def history_file(self, stage: str) -> Path:
        return self.logs(stage) / "history.csv"

    def leaking(self) -> set[str]:
        """The held-out images that have a look-alike in a split that shaped the model."""
        return {row["path"] for row in read_splits(self.folder) if row["leak"]}

    def dataset(self, moved_to: str | os.PathLike[str] | None = None) -> Dataset:
        """The run's data, cleaned and split as it was. Changed data is refused."""
        if moved_to is None and not (self.folder / self.data).exists():
            raise UserError(f"The run's data, {self.data}, has moved. Give its place with --data.")
        dataset = clean(read_dataset(moved_to or self.folder / self.data))
        return apply_saved(dataset, self.folder)


def default_folder(name: str, latest: bool) -> Path:
    """The first unused of runs/NAME, runs/NAME-2 and so on, or with `latest` the last used."""
    folders = [Path("runs", name)]
    while folders[-1].exists():
        folders.append(Path("runs", f"{name}-{len(folders) + 1}"))
    return folders[-2] if latest and len(folders) > 1 else folders[-1]
