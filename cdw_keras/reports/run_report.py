"""A run's self-contained `report.html`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cdw_keras.data.dataset import Dataset, Outline, Sample
from cdw_keras.evaluation.label_errors import Doubt
from cdw_keras.evaluation.matching import Comparison
from cdw_keras.evaluation.metrics import TITLES, show
from cdw_keras.files import read_text
from cdw_keras.reports import plots
from cdw_keras.reports.html import embed, write_page
from cdw_keras.reports.overlay import draw_outline
from cdw_keras.runs import Run
from cdw_keras.runtime.geometry import crops
from cdw_keras.runtime.images import read_image

_SHOWN = 12


def write_run_report(
    run: Run,
    dataset: Dataset,
    metrics: dict[str, Any],
    checks: dict[str, Any],
    validation: Sequence[Comparison],
    doubts: Sequence[Doubt],
) -> None:
    histories = {
        stage: pd.read_csv(run.history_file(stage)).to_dict("list")
        for stage in run.spec.input_shapes
    }
    findings = pd.read_csv(run.folder / "findings.csv", dtype=str)
    write_page(
        run.folder / "report.html",
        "run.html",
        name=run.folder.resolve().name,
        dataset=dataset,
        weights=metrics["weights"],
        scores={name: value for name, value in metrics.items() if isinstance(value, dict)},
        titles=TITLES,
        show=show,
        checks=checks,
        curves={stage: _figure(plots.curves(history)) for stage, history in histories.items()},
        matrices={split: _matrix(metrics[split], dataset.outlined) for split in ("val", "test")},
        mistakes=_mistakes(validation),
        doubts=[(_picture(d.sample, d.outline), d) for d in doubts[: 2 * _SHOWN]],
        findings=Counter(zip(findings["kind"], findings["action"], strict=True)),
        recipe=read_text(run.folder / "recipe.toml"),
    )


def _figure(figure: Figure) -> str:
    return embed(plots.pixels(figure), "png")


def _matrix(scores: dict[str, Any], outlined: bool) -> str:
    confusion = scores["confusion"]
    counts, rows, columns = confusion["counts"], confusion["labels"], confusion["labels"]
    if outlined:
        counts = np.vstack(
            [np.column_stack([counts, confusion["missed"]]), [*confusion["extra"], 0]]
        )
        rows, columns = [*rows, "(nothing)"], [*columns, "(missed)"]
    return _figure(plots.confusion_matrix(np.array(counts), rows, columns))


def _picture(sample: Sample, outline: Outline) -> str:
    image, region = read_image(sample.path).copy(), outline.region(sample.shape)
    if outline.packed:
        draw_outline(image, region, (86, 180, 233), max(1, outline.extent // 100))
    return embed(next(crops(image, [region], 160, 1.6 if outline.packed else 1, "neighbours")))


def _mistakes(images: Sequence[Comparison]) -> dict[str, list[tuple[str, str, str]]]:
    """By kind, the worst mistakes as a picture, a caption and the image's name."""

    def each(image: Comparison) -> Iterator[tuple[str, float, Outline, str]]:
        for index, (outline, label) in enumerate(
            zip(image.sample.outlines, image.labels, strict=True)
        ):
            if index not in image.pairs:
                yield "Missed, largest first", outline.area, outline, label
            elif (guess := image.guesses[image.pairs[index]]).outline.label != label:
                caption = f"{label}, called {guess.outline.label} ({guess.confidence:.0%})"
                yield (
                    "Wrong material, most confident first",
                    guess.confidence,
                    guess.outline,
                    caption,
                )
        for index in set(range(len(image.guesses))) - set(image.pairs.values()):
            guess = image.guesses[index]
            yield "Found where nothing is labelled", guess.score, guess.outline, guess.outline.label

    ranked = [(*mistake, image.sample) for image in images for mistake in each(image)]
    worst: dict[str, list[tuple[str, str, str]]] = {}
    for kind, _, outline, caption, sample in sorted(ranked, key=lambda m: m[:2], reverse=True):
        if len(worst.setdefault(kind, [])) < _SHOWN:
            worst[kind].append((_picture(sample, outline), caption, sample.name))
    return worst
