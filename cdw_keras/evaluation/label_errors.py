"""Ranking the labels that a trained model disagrees with most."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cdw_keras.data.dataset import Outline, Sample
from cdw_keras.runtime.images import read_image
from cdw_keras.runtime.pipeline import Model

COLUMNS = ("path", "split", "x0", "y0", "x1", "y1", "label", "suggested", "margin")


@dataclass(frozen=True)
class Doubt:
    sample: Sample
    outline: Outline
    suggested: str
    margin: float  # the suggested label's probability less that of the given one

    def row(self) -> dict[str, Any]:
        sample, outline = self.sample, self.outline
        values = (*outline.box, outline.label, self.suggested, round(self.margin, 4))
        return dict(zip(COLUMNS, (sample.name, sample.split, *values), strict=True))


def likely_label_errors(model: Model, samples: Iterable[Sample]) -> list[Doubt]:
    """Every labelled piece that the classifier names otherwise, the firmest first."""
    doubts = []
    for sample in samples:
        probabilities = model.classify(read_image(sample.path), sample.regions())
        for outline, row in zip(sample.outlines, probabilities, strict=True):
            best = model.labels[int(row.argmax())]
            if outline.label in model.labels and best != outline.label:
                margin = row.max() - row[model.labels.index(outline.label)]
                doubts.append(Doubt(sample, outline, best, float(margin)))
    return sorted(doubts, key=lambda doubt: -doubt.margin)
