"""What `predict` writes: `fragments.csv`, COCO JSON, overlays and a report."""

import contextlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from cdw_keras.errors import UserError
from cdw_keras.files import claim_outputs, csv_writer, read_json
from cdw_keras.reports.html import embed, write_page
from cdw_keras.reports.overlay import draw_fragments
from cdw_keras.runtime.geometry import rescale
from cdw_keras.runtime.pipeline import Model
from cdw_keras.runtime.region import UNKNOWN, Fragment

COLUMNS = (
    *("source", "fragment", "label", "best_label", "confidence", "objectness"),
    *("x0", "y0", "x1", "y1", "area", "orientation", "pick_x", "pick_y"),
)
_OUTPUTS = ("fragments.csv", "fragments.json", "overlays", "report.html")
_PREVIEWS = 24


class Results:
    """Takes each image's fragments as they come. Get one from `writing`."""

    def __init__(
        self, folder: Path, model: Model, write_row: Callable, coco: IO[str], overlays: bool
    ) -> None:
        self._folder, self._write_row, self._coco = folder, write_row, coco
        self._overlays = overlays
        self._model = model
        self.categories = list(dict.fromkeys([*model.labels, UNKNOWN]))
        self.images: list[dict[str, Any]] = []
        self.counts: Counter[str] = Counter()
        self.areas: Counter[str] = Counter()
        self.failures: list[str] = []
        self.previews: list[tuple[str, int, str]] = []

    def add(self, source: Path, rgb: np.ndarray, fragments: Sequence[Fragment]) -> None:
        image_id = len(self.images) + 1
        height, width = rgb.shape[:2]
        self.images.append(
            {"id": image_id, "file_name": str(source), "height": height, "width": width}
        )
        for number, f in enumerate(fragments, start=1):
            values = (
                *(str(source), number, f.label, f.best_label),
                *(round(f.confidence, 4), round(f.objectness, 4)),
                *(*f.box, f.area, round(f.orientation, 1), *f.pick_point),
            )
            self._write_row(dict(zip(COLUMNS, values, strict=True)))
            entry = f.coco(image_id, self.categories.index(f.label) + 1)
            entry |= {"id": self.counts.total() + 1, "score": round(f.score, 4)}
            self._coco.write(
                ("," if self.counts else "") + json.dumps(entry, separators=(",", ":")) + "\n"
            )
            self.counts[f.label] += 1
            self.areas[f.label] += f.area
        if self._overlays:
            overlay = draw_fragments(rgb, fragments, self._model.labels)
            Image.fromarray(overlay).save(_overlay_file(self._folder, self.images[-1]), quality=88)
            if len(self.previews) < _PREVIEWS:
                preview = rescale(overlay, min(1, 640 / max(height, width)))
                self.previews.append((str(source), len(fragments), embed(preview)))


def _overlay_file(folder: Path, image: dict[str, Any]) -> Path:
    """The id keeps photos of one name from different folders apart."""
    return folder / "overlays" / f"{Path(image['file_name']).stem[:60]}-{image['id']:d}.jpg"


@contextlib.contextmanager
def writing(folder: Path, model: Model, overlays: bool, overwrite: bool) -> Iterator[Results]:
    """Open the output files. They are complete and valid even if the block is interrupted."""
    claim_outputs(folder, _OUTPUTS, overwrite)
    # Remove the overlays that the earlier results list, and no other file.
    with contextlib.suppress(UserError, KeyError, TypeError):
        for image in read_json(folder / "fragments.json", "")["images"]:
            _overlay_file(folder, image).unlink(missing_ok=True)
    if overlays:
        (folder / "overlays").mkdir(exist_ok=True)
    with (
        csv_writer(folder / "fragments.csv", COLUMNS) as write_row,
        (folder / "fragments.json").open("w", encoding="utf-8") as coco,
    ):
        results = Results(folder, model, write_row, coco, overlays)
        coco.write('{"info": {"description": "cdw_keras predictions"}, "annotations": [\n')
        try:
            yield results
        finally:
            categories = [{"id": i, "name": n} for i, n in enumerate(results.categories, start=1)]
            coco.write(f'],\n"categories": {json.dumps(categories)},\n')
            coco.write(f'"images": {json.dumps(results.images)}}}\n')
            write_page(folder / "report.html", "predictions.html", results=results, model=model)
