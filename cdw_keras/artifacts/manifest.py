"""An exported folder, and its `model.json`."""

import os
from dataclasses import asdict
from pathlib import Path

from cdw_keras._core.errors import UserError
from cdw_keras.artifacts.versions import Content, Format, unchanged
from cdw_keras.runtime.spec import Spec

SPEC_FILE = "model.json"
EXPORT_FOLDER = "export"
BUNDLED = Path(__file__).parent.parent / "pretrained"
GENERAL = BUNDLED / "belt"  # Its segmenter has learned many rigs, so training starts from it.
REMEDY = "Copy the folder again, or rebuild it with `python -m cdw_keras.export`."


def _with_one_pass(content: Content, _: Path) -> Content:
    """These four sizes steered further passes over an image at other scales."""
    gone = ("typical_size", "small_size", "large_size", "training_scale")
    if stage := content["segmenter"]:
        return content | {"segmenter": {k: v for k, v in stage.items() if k not in gone}}
    return content


def _with_first_features(content: Content, _: Path) -> Content:
    return content | {"feature_set": 1}


MANIFEST = Format(SPEC_FILE, REMEDY, [unchanged, _with_one_pass, _with_first_features])


def read_spec(folder: Path) -> Spec:
    return MANIFEST.read(folder, Spec.from_dict)


def write_spec(folder: Path, spec: Spec) -> None:
    MANIFEST.write(folder, asdict(spec))


def find_export(model: str | os.PathLike[str]) -> Path:
    """The exported folder that a run folder, an exported folder or a bundled name stands for."""
    path = Path(model).expanduser()
    for folder in (path, path / EXPORT_FOLDER):
        if (folder / SPEC_FILE).is_file():
            return folder
    if (path / "run.json").is_file():
        raise UserError(
            f"{path} has no exported model yet. Finish the run with "
            f"`python -m cdw_keras.train --resume`, or `python -m cdw_keras.export`."
        )
    bundled = sorted(spec.parent.name for spec in BUNDLED.glob(f"*/{SPEC_FILE}"))
    if os.fspath(model) in bundled:
        return BUNDLED / model
    problem = f"holds no {SPEC_FILE}" if path.exists() else "does not exist"
    raise UserError(
        f"The model {path} {problem}. Give a run folder, an exported folder or a bundled name "
        f"({', '.join(bundled)})."
    )
