"""Strip a labelled set of its labels, to measure `train --materials` on it.

    python benchmarks/from_names.py DATA OUT [--examples N] [--film] [--unlabelled NAME]

Writes OUT/footage with the training images, and OUT/examples with crops drawn at random from them.
Prints the commands that train and score. With OUT/*-labels-* there, it scores the teacher's labels.
"""

import argparse
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import cdw_keras
from cdw_keras.data.dataset import Outline, decoded
from cdw_keras.data.readers import read_dataset
from cdw_keras.evaluation.matching import pair_up
from cdw_keras.runtime.images import read_image
from cdw_keras.runtime.region import ious
from cdw_keras.sorting.sinks.film import video_writer


def write_footage(samples, folder, film):
    folder.mkdir(parents=True)
    if film:
        with video_writer(folder / "film.mp4", 1) as write:
            for second, (_, rgb) in enumerate(decoded(samples)):
                write(rgb, second)
    for sample in () if film else samples:
        shutil.copyfile(sample.path, folder / sample.path.name)


def unlabelled(samples, name):
    """Large things that `belt` outlines away from every label."""
    model = cdw_keras.load("belt")
    for sample, rgb in decoded(samples[::4]):
        found = [f for f in model.predict(rgb) if f.area > 0.01 * rgb[..., 0].size]
        near = {index for iou, index, _ in ious(found, sample.regions()) if iou > 0.05}
        yield from ((sample, Outline.of(name, f)) for n, f in enumerate(found) if n not in near)


def write_examples(pieces, folder, count):
    taken = Counter()
    for number in np.random.default_rng(0).permutation(len(pieces)):
        sample, outline = pieces[number]
        taken[outline.label] += 1
        if taken[outline.label] <= count:
            rim = np.repeat((-1, 1), 2) * outline.extent // 20
            x0, y0, x1, y1 = np.add(outline.box, rim).clip(0)
            (own := folder / outline.label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(read_image(sample.path)[y0:y1, x0:x1]).save(own / f"{number}.png")


def score(samples, labels, film):
    """Pieces are paired by their boxes."""
    by_name, counts = {sample.path.name: sample for sample in samples}, Counter()
    for own in read_dataset(labels).samples:
        sample = samples[int(own.path.stem[-6:])] if film else by_name[own.path.name]
        counts.update(labelled=len(sample.outlines), made=sum(not o.boxed for o in own.outlines))
        boxes = (
            replace(s, outlines=tuple(Outline.of_box("", o.box) for o in s.outlines)).regions()
            for s in (sample, own)
        )
        for truth, guess in pair_up(*boxes).items():
            outline = own.outlines[guess]
            right, taught = outline.label == sample.outlines[truth].label, not outline.disputed
            counts.update(found=int(not outline.boxed), right=int(right), taught=int(taught))
            counts.update(taught_rightly=int(taught and right))
    print(labels.name, dict(counts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--examples", type=int, default=5, help="of each material")
    parser.add_argument("--film", action="store_true", help="join the images, one a second")
    parser.add_argument("--unlabelled", metavar="NAME", help="the material that has no labels")
    args = parser.parse_args()
    out, samples = args.out, read_dataset(args.data).split("train")
    if not out.exists():
        write_footage(samples, out / "footage", args.film)
        pieces = [(sample, outline) for sample in samples for outline in sample.outlines]
        pieces += unlabelled(samples, args.unlabelled) if args.unlabelled else []
        write_examples(pieces, out / "examples", args.examples)
    names = ",".join(sorted(folder.name for folder in (out / "examples").iterdir()))
    options = f"--materials {names} --examples {out}/examples"
    print(f"python -m cdw_keras.train --data {out}/footage {options} --out {out}/run")
    # Some of the photos are in the run's own test split, which `--split test` would take in.
    test = f"{args.data} --split test" if args.film else f"{args.data}/test --split all"
    print(f"python -m cdw_keras.evaluate --model {out}/run --data {test}")
    for labels in out.glob("*-labels-*"):
        score(samples, labels, args.film)
