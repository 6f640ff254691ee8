"""Naming the pieces of a masked folder, from words, examples and a person's corrections."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import softmax

import cdw_keras
from cdw_keras._core.errors import skipping
from cdw_keras._core.names import UNANSWERED
from cdw_keras.artifacts.corrections import Correction, match, read_corrections
from cdw_keras.artifacts.masks import Index, Label, MaskedImage, read_rejects
from cdw_keras.data.dataset import Outline
from cdw_keras.data.readers.masked import read_outlines
from cdw_keras.masking import teacher
from cdw_keras.masking.head import Words, confused, fit_head, plea, whitened
from cdw_keras.masking.tracks import Place, follow
from cdw_keras.runtime.geometry import crops, resize
from cdw_keras.runtime.images import read_image
from cdw_keras.runtime.parting import segment
from cdw_keras.runtime.region import Region

log = logging.getLogger(__name__)
_VIEWS = 3  # of a piece in a video
_SURE = 0.6  # Below this probability a name is not taught.
_ENOUGH = 10  # whole pieces of a material
_SPECK = 0.03  # of the usual piece's area. A smaller one shows too little to be named.
_NEIGHBOURS, _SWAY = 7, 0.6  # the pieces most like one, and their share in its name
_SHARPER = 1.5  # makes up for that averaging, which leaves the probabilities too low


@dataclass(frozen=True)
class _Image:
    entry: MaskedImage
    shape: tuple[int, int]
    outlines: list[Outline]  # those of its labels, and then those that a person added
    answers: list[Correction | None]  # for each

    def regions(self) -> dict[int, Region]:
        """Of the pieces that can be named."""
        pairs = enumerate(zip(self.outlines, self.answers, strict=True))
        return {n: o.region(self.shape) for n, (o, answer) in pairs if answer or not o.boxed}


def name_pieces(
    folder: Path, index: Index, examples: Mapping[Path, str], failures: list[str]
) -> list[str]:
    """Give the index's pieces their names. Returns what the user should know about them."""
    images = list(_images(folder, index, failures))
    regions = [image.regions() for image in images]
    said = {(i, n): a for i, image in enumerate(images) for n, a in enumerate(image.answers) if a}
    tracks = follow([image.entry for image in images], regions)
    pieces = [*tracks.pieces, *([place] for place in tracks.rig if place in said)]
    if not pieces:
        return ["No piece was found. Check --roi, and that the pieces are in view."]
    areas = np.array([regions[i][n].area for (i, n), *_ in pieces], float)
    least = _SPECK * np.quantile(areas, 0.5, weights=areas**0.5, method="inverted_cdf")
    kept = (areas >= least) | [bool(said.keys() & views) for views in pieces]
    pieces, areas = list(itertools.compress(pieces, kept)), areas[kept]
    answers = [next((said[place] for place in views if place in said), None) for views in pieces]

    taught = {n: answer.label for n, answer in enumerate(answers) if answer and answer.label}
    materials = dict.fromkeys(taught.values(), "") | index.materials
    words = Words.of(dict(sorted(materials.items())), on_a_belt=True)
    vectors = _vectors(folder, images, regions, pieces)
    largest = max(max(region.patch.shape) for own in regions for region in own.values())
    shown = teacher.image_vectors(_example_crops(examples, largest), len(examples))
    known = np.array([*shown, *vectors[[*taught]]]).reshape(-1, vectors.shape[1])
    classes = np.array([words.labels.index(n) for n in (*examples.values(), *taught.values())], int)
    head = fit_head(words, known, classes, np.array([*vectors, *shown]))
    likeness = _likeness(vectors)
    probabilities = softmax(_swayed(head.logits(vectors), likeness), axis=1)
    foreign = words.strangeness(vectors) > head.limits[probabilities.argmax(axis=1)]
    foreign |= _like_rejects(likeness, answers)

    whole = np.array([any(_is_whole(regions[i][n]) for i, n in views) for views in pieces])
    whole |= areas >= np.median(areas[whole] if whole.any() else areas)  # It shows as much.
    untaught = ~_teachable(probabilities, whole, foreign)

    names: dict[Place, tuple[str, bool, float]] = {}
    for n, (views, row, answer) in enumerate(zip(pieces, probabilities, answers, strict=True)):
        name = UNANSWERED if foreign[n] else words.labels[row.argmax()]
        verdict = name, bool(untaught[n]), round(float(max(1 - row.max(), 0.3 * foreign[n])), 3)
        verdict = (answer.label or UNANSWERED, not answer.label, 0) if answer else verdict
        # One answer settles all views of a piece, so only the largest asks for one.
        names |= dict.fromkeys(views, (*verdict[:2], 0)) | {views[0]: verdict}
    named = {image.entry.path: _named(image.entry, i, names) for i, image in enumerate(images)}
    index.images = [named.get(image.path, image) for image in index.images]

    verdicts = [names[views[0]] for views in pieces]
    if len(classes):
        right = int((head.held_out.argmax(axis=1) == classes).sum())
        log.info("The teacher names %d of your %d examples rightly, unseen.", right, len(classes))
    sure = Counter(name for name, doubtful, _ in verdicts if not doubtful)
    others = sum(name == UNANSWERED for name, *_ in verdicts)
    log.info(
        "Pieces: %s. Not taught: %d doubtful, and %d that are none of the materials.",
        ", ".join(f"{label} {sure[label]}" for label in words.labels),
        *(len(verdicts) - sure.total() - others, others),
    )
    missing = "No piece is surely {0}, so the model will not know it. Give --examples of {0}."
    return [
        *map(plea, confused(words.labels, probabilities[~foreign])),
        *(missing.format(label) for label in words.labels if not sure[label]),
    ]


def _images(folder: Path, index: Index, failures: list[str]) -> Iterator[_Image]:
    rejects, corrections = read_rejects(folder, index.images), read_corrections(folder)
    for image in index.images:
        if image.label != UNANSWERED or image.path in rejects or not (folder / image.mask).exists():
            continue
        with skipping(failures):
            shape, outlines = read_outlines(folder, image, index.method)
            own = corrections.get(image.path, [])
            answers = match(own, [outline.box for outline in outlines])
            added = [(Outline.of("", r), answer) for answer in own if (r := answer.region(shape))]
            outlines += [outline for outline, _ in added]
            yield _Image(image, shape, outlines, answers + [answer for _, answer in added])


def _named(
    image: MaskedImage, number: int, names: Mapping[Place, tuple[str, bool, float]]
) -> MaskedImage:
    def named(place: int, old: Label) -> Label:
        label, disputed, doubt = names.get((number, place), (UNANSWERED, True, 0))
        return replace(old, label=label, disputed=disputed, doubt=doubt)

    return replace(image, labels=tuple(named(*pair) for pair in enumerate(image.labels or ())))


def _crop(rgb: np.ndarray, regions: Sequence[Region], chosen: list[int]) -> Iterator[np.ndarray]:
    return crops(rgb, regions, teacher.SIZE, 1.1, "neighbours", False, chosen)


def _vectors(
    folder: Path,
    images: Sequence[_Image],
    regions: Sequence[dict[int, Region]],
    pieces: Sequence[Sequence[Place]],
) -> np.ndarray:
    """For each piece, the mean of its largest views."""
    places = sorted(place for views in pieces for place in views[:_VIEWS])
    wanted = defaultdict(list)
    for i, n in places:
        wanted[i].append([*regions[i]].index(n))

    def cropped() -> Iterator[np.ndarray]:
        for i, chosen in wanted.items():
            rgb = resize(read_image(folder / images[i].entry.photo), *images[i].shape)
            yield from _crop(rgb, [*regions[i].values()], chosen)

    seen = dict(zip(places, teacher.image_vectors(cropped(), len(places)), strict=True))
    sums = np.array([sum(seen[i, n] * regions[i][n].area for i, n in p[:_VIEWS]) for p in pieces])
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def _example_crops(examples: Mapping[Path, str], largest: int) -> Iterator[np.ndarray]:
    """An example that is much larger than any piece is a photo, and its piece is cut out of it."""
    model = cdw_keras.load("belt")
    for rgb in map(read_image, examples):
        found = []
        if max(rgb.shape) > 1.3 * largest and model.spec.segmenter:
            found = [r for r, _ in segment(rgb, model.networks["segmenter"], model.spec.segmenter)]
        found.sort(key=lambda region: -region.area)
        if found and found[0].area > max(
            0.5 * sum(r.area for r in found), 0.002 * rgb[..., 0].size
        ):
            yield from _crop(rgb, found, [0])
        else:
            yield resize(rgb, teacher.SIZE, teacher.SIZE)


def _likeness(vectors: np.ndarray) -> np.ndarray:
    """The cosine of each two pieces, apart from what all share."""
    mean, whitening = whitened(vectors)
    features = (vectors - mean) @ whitening
    features /= np.linalg.norm(features, axis=1, keepdims=True).clip(1e-6)
    return features @ features.T - 2 * np.eye(len(vectors), dtype=np.float32)


def _swayed(logits: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    """Pieces that look alike share their evidence, which evens out the teacher's slips."""
    nearest = np.sort(likeness, axis=1)[:, -_NEIGHBOURS:][:, :1]
    links = np.where(likeness >= nearest, likeness.clip(0), 0)
    links += links.T + 1e-3 * np.eye(len(links))
    links /= links.sum(axis=1, keepdims=True)
    swayed = logits
    for _ in range(20):
        swayed = (1 - _SWAY) * logits + _SWAY * links @ swayed
    return _SHARPER * swayed


def _is_whole(region: Region) -> bool:
    (x0, y0, x1, y1), (height, width) = region.box, region.image_shape
    return min(x0, y0, width - x1, height - y1) > 0.004 * max(height, width)


def _teachable(probabilities: np.ndarray, whole: np.ndarray, foreign: np.ndarray) -> np.ndarray:
    """A scrap at the frame's edge is often misnamed. It teaches only if whole ones are few."""
    sure, best = (probabilities.max(axis=1) >= _SURE) & ~foreign, probabilities.argmax(axis=1)
    counts = np.bincount(best, sure & whole)
    return sure & (whole | (counts[best] < _ENOUGH))


def _like_rejects(likeness: np.ndarray, answers: Sequence[Correction | None]) -> np.ndarray:
    """Which pieces look much like one that a person said is no piece, and like no confirmed one."""
    rejected, confirmed = (
        likeness[:, [bool(a) and bool(a and a.label) == kind for a in answers]].max(1, initial=0)
        for kind in (False, True)
    )
    return rejected > np.maximum(confirmed, 0.7)
