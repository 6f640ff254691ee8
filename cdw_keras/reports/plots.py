"""Plots, as matplotlib figures that need no display."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cdw_keras.data.dataset import SPLITS, Dataset

_CURVES = {"loss": "loss", "iou": "foreground IoU", "f1": "F1", "accuracy": "accuracy"}


def pixels(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _plain(labels: Sequence[str]) -> list[str]:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return [label.replace("$", r"\$") for label in labels]


def confusion_matrix(counts: np.ndarray, rows: Sequence[str], columns: Sequence[str]) -> Figure:
    """Each cell shows its share of the row, and its count."""
    side = min(2 + 0.7 * len(rows), 12)
    figure = Figure((side, side * 0.9), layout="constrained")
    axes = figure.subplots()
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        if count and len(rows) <= 20:
            share = shares[row, column]
            colour = "white" if share > 0.5 else "black"
            axes.text(
                column, row, f"{share:.1%}\n{count}", ha="center", va="center", color=colour, size=9
            )
    axes.set_xticks(range(len(columns)), _plain(columns), rotation=30, ha="right")
    axes.set_yticks(range(len(rows)), _plain(rows))
    axes.set(xlabel="predicted", ylabel="labelled")
    return figure


def curves(history: Mapping[str, Sequence[float]]) -> Figure:
    """One panel for each logged quantity, by epoch."""
    keys = [key for key in _CURVES if f"val_{key}" in history]
    figure = Figure((3.4 * len(keys), 2.8), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        for name, label, colour in (
            (key, "training (augmented)", "C0"),
            (f"val_{key}", "validation", "C1"),
        ):
            if name in history:
                axes.plot(history["epoch"], history[name], ".-", color=colour, label=label)
        axes.set(xlabel="epoch", title=_CURVES[key])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    return figure


def dataset_overview(dataset: Dataset) -> Figure:
    """Examples by class and split, sizes, and brightness. It shows no photo."""
    labels = sorted(dataset.counts())
    figure = Figure((11, max(3, min(0.3 * len(labels), 12))), layout="constrained")
    classes, sizes, light = figure.subplots(1, 3)
    start = np.zeros(len(labels))
    for split in SPLITS:
        counts = dataset.counts(split)
        widths = [counts[label] for label in labels]
        classes.barh(range(len(labels)), widths, left=start, label=split)
        start += widths
    classes.set_yticks(range(len(labels)), _plain(labels))
    classes.set(xlabel="pieces" if dataset.outlined else "photos")
    classes.invert_yaxis()
    figure.legend(loc="outside upper left", ncols=3, frameon=False)
    if dataset.outlined:
        sizes.hist([o.extent for s in dataset.samples for o in s.outlines], 30, color="grey")
        sizes.set(xlabel="longer side of a piece, pixels", ylabel="pieces")
    else:
        sizes.hist([s.measures["sharpness"] for s in dataset.samples], 30, color="grey")
        sizes.set(xlabel="sharpness", ylabel="photos")
    light.hist(
        [s.measures["brightness"] for s in dataset.samples], 32, range=(0, 255), color="grey"
    )
    light.set(xlabel="mean brightness, 0 to 255", ylabel="photos")
    return figure
