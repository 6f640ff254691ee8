"""Assigning groups of images to train, val and test, and `splits.csv`."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cdw_keras._core.errors import UserError
from cdw_keras._core.files import write_csv
from cdw_keras.artifacts.splits import COLUMNS, SPLITS_FILE, read_splits
from cdw_keras.data.dataset import SPLITS, Dataset, Sample


def assign_splits(
    samples: Sequence[Sample],
    val: float = 0.15,
    test: float = 0.15,
    seed: int = 0,
    earlier: Mapping[str, str] | None = None,
) -> list[Sample]:
    """Split whole groups, stratified by label.

    A supplied val or test split is kept as it is. One that is missing is taken from the
    training images, and never from a group that reaches into a supplied held-out split.
    `earlier` gives the split that a file, by its SHA-256, had for the model that is fine-tuned.
    """
    earlier = earlier or {}
    drawn = splits_to_draw(samples)
    held_out = {s.group: s.split for s in samples if s.split in SPLITS[1:]}
    pool: dict[str | None, list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.group not in held_out:
            pool[sample.group].append(sample)
    chosen: dict[str | None, str] = {}
    hands: dict[int, dict[str | None, list[Sample]]] = defaultdict(dict)
    for group, members in pool.items():
        source = min((sample.source for sample in members), key=lambda source: len(drawn[source]))
        if known := {earlier[s.sha256] for s in members if s.sha256 in earlier}:
            first = min(known, key=SPLITS.index)
            chosen[group] = first if first in drawn[source] else "train"
        else:
            hands[source][group] = members
    for source, groups in hands.items():
        shares = {name: {"val": val, "test": test}[name] for name in drawn[source]}
        shares = {"train": 2 - sum([1.0, *shares.values()])} | shares
        chosen |= zip(groups, _deal(list(groups.values()), shares, seed), strict=True)

    def split_of(sample: Sample) -> str | None:
        if sample.group in held_out:
            return sample.split or held_out[sample.group]
        return chosen[sample.group]

    return [replace(sample, split=split_of(sample)) for sample in samples]


def splits_to_draw(samples: Sequence[Sample]) -> dict[int, list[str]]:
    """For each of several data sets, the held-out splits that are taken from its training images.

    A set with no splits is held out too, even beside one that brings all three, or the scores
    would say nothing of it. A set that is wholly val or test stands for that split everywhere.
    """
    given = defaultdict(set)
    for sample in samples:
        given[sample.source].add(sample.split)
    everywhere = set().union(*(own for own in given.values() if not own & {"train", None}))
    supplied = set().union(*given.values())
    return {
        source: [n for n in SPLITS[1:] if n not in (everywhere if own == {None} else supplied)]
        for source, own in given.items()
    }


def _deal(groups: list[list[Sample]], shares: dict[str, float], seed: int) -> list[str]:
    """Give each group to the split that is furthest below its share of the group's labels."""
    contents = [Counter(o.label for sample in group for o in sample.outlines) for group in groups]
    labels = sorted(set().union(*contents))
    # The last column counts empty scenes, which are spread like a class of their own.
    counts = np.array(
        [
            [*(content[label] for label in labels), sum(not sample.outlines for sample in group)]
            for content, group in zip(contents, groups, strict=True)
        ],
        float,
    ).reshape(len(groups), len(labels) + 1)
    counts /= counts.sum(axis=0).clip(1)
    wanted = np.array(list(shares.values()))[:, None]
    dealt = np.zeros((len(shares), counts.shape[1]))
    choices = np.zeros(len(groups), int)
    order = np.random.default_rng(seed).permutation(len(groups))
    # Groups too large for a held-out split go first, while there is still room to balance them.
    large = counts.max(axis=1) > wanted.min() / 3
    for index in sorted(order, key=lambda i: -counts[i].max() if large[i] else 0):
        row = counts[index]
        choice = int(np.argmin(((dealt + row / 2) / wanted) @ row))
        if (row[:-1] > 0)[dealt[0, :-1] == 0].any():
            choice = 0  # Training sees every label first.
        choices[index] = choice
        dealt[choice] += row
    # Very few groups can leave a held-out split empty; it then gets the one least missed.
    for choice in range(1, len(shares)):
        spare = [i for i in order if choices[i] == 0 and contents[i]]
        if len(spare) > 1 and not dealt[choice, :-1].any():
            index = min(spare, key=lambda i: (counts[i] / dealt[0].clip(1e-9)).max())
            choices[index] = choice
            dealt[0] -= counts[index]
    return [list(shares)[choice] for choice in choices]


def lacking_split(dataset: Dataset) -> str | None:
    """The first split with no image of a material that is trained on."""
    return next((n for n in SPLITS if not dataset.taught(n) & dataset.taught("train")), None)


def require_all_splits(dataset: Dataset, earlier: Container[str] = ()) -> None:
    """Refuse data from which no model can be trained and scored. See `assign_splits`."""
    if name := lacking_split(dataset):
        groups = len({sample.group for sample in dataset.samples})
        seen = sum(sample.sha256 in earlier for sample in dataset.samples)
        raise UserError(
            f"{dataset.root} leaves the {name} split no image of a material that is trained "
            f"on: it has {len(dataset.samples)} images in {groups} groups of look-alikes"
            + f", and {seen} keep the split that they had for the earlier model" * bool(seen)
            + ". Add photos, so that each split has each material."
        )
    if not dataset.outlined and len(dataset.counts("train")) < 2:
        raise UserError(
            f"{dataset.root} has one class, {next(iter(dataset.counts('train')))}, and no "
            "outlines. Put the photos of each material in a folder of its name."
        )


def write_splits(folder: Path, samples: Sequence[Sample], leaks: Mapping[str, str]) -> None:
    rows = (
        (s.name, s.split, s.group, leaks.get(s.name, ""), s.sha256, s.labels_sha256, s.boxes_sha256)
        for s in samples
    )
    write_csv(folder / SPLITS_FILE, COLUMNS, (dict(zip(COLUMNS, r, strict=True)) for r in rows))


def earliest_rows(rows: Sequence[dict[str, str]]) -> dict[str, dict[str, str]]:
    """Rows by SHA-256. Of identical files the earliest split counts: the model has seen it."""
    return {row["sha256"]: row for name in SPLITS[::-1] for row in rows if row["split"] == name}


def saved_rows(dataset: Dataset, folder: Path) -> dict[str, dict[str, str]]:
    """The row of `splits.csv` for each image that it knows, even under another name."""
    rows = read_splits(folder)
    by_name = {(row["path"], row["sha256"]): row for row in rows}
    by_content = earliest_rows(rows)
    found = {
        s.name: by_name.get((s.name, s.sha256)) or by_content.get(s.sha256) for s in dataset.samples
    }
    return {name: row for name, row in found.items() if row}


def _same(saved: str, digest: str) -> bool:
    """A spreadsheet rounds the odd digest that looks like a number."""
    try:
        return math.isclose(float(saved.replace(",", ".")), float(digest), rel_tol=0.01)
    except ValueError:
        return saved == digest


def apply_saved(dataset: Dataset, folder: Path) -> Dataset:
    """The images of `splits.csv`, split as it says. Images added since then are not used."""
    present = {sample.name: sample for sample in dataset.samples}
    samples = []
    for row in read_splits(folder):
        sample = present.get(row["path"])
        if sample and not row["boxes_sha256"]:  # Releases up to 0.4.1 left boxes out.
            sample = replace(sample, outlines=tuple(o for o in sample.outlines if not o.boxed))
        if not sample:
            change = "is missing"
        elif sample.sha256 != row["sha256"]:
            change = "has changed"
        elif not all(_same(row[k], getattr(sample, k)) for k in COLUMNS[-2:] if row[k]):
            change = "has other labels"
        else:
            samples.append(replace(sample, split=row["split"], group=row["group"] or None))
            continue
        raise UserError(
            f"{row['path']} in {dataset.root} {change} since {folder} was started. Restore it, "
            "or start a new run."
        )
    return replace(dataset, samples=tuple(samples))
