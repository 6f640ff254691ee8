"""The files of a data set, and the samples that a reader collects from them."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from cdw_keras.data.dataset import (
    IMAGE_LEFT_OUT,
    OUTLINE_LEFT_OUT,
    Dataset,
    Finding,
    Outline,
    Sample,
    fold,
    tidy,
)
from cdw_keras.data.readers.shapes import BoxOnly, Frame, Shape, SizeMismatch
from cdw_keras.errors import UserError
from cdw_keras.files import read_json, read_text
from cdw_keras.runtime.images import ImageError, is_image, list_files, open_image, orientation_of

_SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
_BOX_ONLY = "box without outline"
_BOX_ADVICE = (
    "has boxes but no outlines. Turn the boxes into polygons in your labelling tool and export "
    "for segmentation, or crop each box into a folder named after its material to train a "
    "classifier alone."
)


def split_named(name: str) -> str | None:
    """The split that a folder or cell names, such as "Valid", "train2017" or "test_set"."""
    return _SPLIT_NAMES.get(re.sub(r"[_\- ]?(\d+|set|data|images)$", "", fold(name)))


def split_in_file_name(path: Path) -> str | None:
    """The split in a name such as instances_val2017.json, unless it names several."""
    splits = set(map(split_named, re.split(r"[_\-. ]", path.stem))) - {None}
    return splits.pop() if len(splits) == 1 else None


class Source:
    """`path` is a folder, or one annotation file that is read with the images around it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = path if path.is_dir() else path.parent
        if path.is_file() and fold(self.root.name) == "annotations":
            self.root = self.root.parent
        self.files = list_files(self.root)
        self.images = [file for file in self.files if is_image(file)]
        self.synthetic = False
        self.broken: dict[Path, UserError] = {}  # annotation files that could not be parsed
        self._seen: set[Path] = set()
        self._samples: dict[Path, Sample] = {}
        self._findings: list[Finding] = []
        self._outlined = False
        self._image_folders = {image.parent for image in self.images}
        self._by_name = defaultdict(list)
        self._by_stem = defaultdict(list)
        for image in self.images:
            self._by_name[fold(image.name)].append(image)
            self._by_stem[fold(image.stem)].append(image)

    def annotation_files(self, *suffixes: str) -> list[Path]:
        files = [self.path] if self.path.is_file() else self.files
        return [file for file in files if file.suffix.lower() in suffixes]

    def json_files(self, key: str) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The JSON files that hold an object with `key`."""
        for file in self.annotation_files(".json"):
            try:
                content = read_json(file, "Export it again.")
            except UserError as error:
                self.broken[file] = error
                continue
            if isinstance(content, dict) and key in content:
                yield file, content

    def name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def folders(self, path: Path) -> tuple[str, ...]:
        """The names of the folders between the root and a file."""
        return PurePosixPath(self.name(path)).parts[:-1]

    def note(self, kind: str, path: Path, detail: str, action: str = IMAGE_LEFT_OUT) -> None:
        self._seen.add(path)
        self._findings.append(Finding(kind, self.name(path), detail, action))

    def ignore(self, paths: Iterable[Path]) -> None:
        """Mark images, such as masks, that are accounted for without being samples."""
        self._seen.update(paths)

    def find_image(self, written: str, annotation: Path) -> Path | None:
        """The image that an annotation file names, as written on any system. Notes a miss."""
        wanted = PurePosixPath(written.strip().replace("\\", "/"))
        for base in (annotation.parent, self.root):
            path = Path(os.path.normpath(base / wanted))
            same_name = self._by_name.get(fold(wanted.name), ())
            if exact := [p for p in same_name if fold(str(p)) == fold(str(path))]:
                return path if path in exact else exact[0]
            if os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, it never raises
                return path
        # The folders moved. Only a file whose own folders do not contradict the path will do.
        written_folders = [fold(part) for part in wanted.parts[:-1]]
        candidates = [
            image
            for image in self._by_name.get(fold(wanted.name), ())
            if not written_folders
            or image.parent == annotation.parent
            or fold(image.parent.name) == written_folders[-1]
        ]
        found = self._closest(candidates, annotation)
        if not found:
            detail = f"{self.name(annotation)} names it, but no single file matches"
            self._findings.append(Finding("missing image", written, detail, IMAGE_LEFT_OUT))
        return found

    def image_like(self, annotation: Path) -> Path | None:
        """The image that shares its name, but for the extension, with an annotation file."""
        images = self._by_stem.get(fold(annotation.stem), [])
        if annotation.parent in self._image_folders:  # Not a namesake in another class's folder.
            images = [image for image in images if image.parent == annotation.parent]
        return self._closest(images, annotation)

    def _split_by_folder(self, path: Path) -> str | None:
        return next(filter(None, map(split_named, self.folders(path))), None)

    def _closest(self, images: Sequence[Path], annotation: Path) -> Path | None:
        """The one image that shares the most folders with an annotation file of its split."""

        def clues(path: Path) -> set[str]:
            return {split_named(name) or fold(name) for name in self.folders(path)}

        if split := self._split_by_folder(annotation):
            images = [image for image in images if self._split_by_folder(image) in (split, None)]
        wanted = clues(annotation) | {split_in_file_name(annotation)}
        ranks = [(len(clues(p) & wanted), p.parent == annotation.parent) for p in images]
        best = max(ranks, default=None)
        return images[ranks.index(best)] if best and ranks.count(best) == 1 else None

    def listed_classes(self) -> dict[int, str]:
        """Class names by position, from a file with one on each line."""
        for file in self.files:
            if fold(file.name) in ("classes.txt", "class_names.txt", "obj.names"):
                return dict(enumerate(filter(None, map(str.strip, read_text(file).splitlines()))))
        return {}

    def listed_split(self, image: Path) -> str | None:
        """The split of an image that a list such as train.txt names, as VOC and CVAT write them."""
        keys = (f"{image.parent.name}/{image.name}", image.name, image.stem)
        return next((self._lists[key] for key in map(fold, keys) if key in self._lists), None)

    @cached_property
    def _lists(self) -> dict[str, str]:
        splits = {}
        for file in self.files:
            if file.suffix.lower() == ".txt" and (split := split_named(file.stem)):
                for line in read_text(file).replace("\\", "/").splitlines():
                    splits[fold("/".join(line.split("/")[-2:]))] = split
        return splits

    @contextlib.contextmanager
    def parsing(self, file: Path, format_name: str) -> Iterator[None]:
        """Turn a missing field or a wrong type inside the block into a message about `file`."""
        try:
            yield
        except UserError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else error
            raise UserError(
                f"{file} is not valid {format_name} ({problem}). Mend it or export it again."
            ) from error

    def add(
        self,
        image: Path,
        content: str | Sequence[Shape],
        declared: tuple[int, int] | None = None,
        split: str | None = None,
        group: str | None = None,
    ) -> None:
        """Add an image with one label, or with shapes drawn on an image of size `declared`."""
        self._seen.add(image)
        try:
            with open_image(image) as opened:
                frame = Frame.of((opened.height, opened.width), orientation_of(opened), declared)
        except ImageError as error:
            return self.note("unreadable file", image, error.reason)
        except SizeMismatch as error:
            return self.note("size mismatch", image, str(error))
        if frame.rescaled:
            self.note("size mismatch", image, frame.rescaled, "outlines rescaled")
        if isinstance(content, str):
            outlines = [Outline.whole(tidy(content), *frame.shape)]
        else:
            self._outlined = True
            outlines = self._outlines(image, content, frame)
            if content and not outlines:  # As an empty scene it would teach "nothing is here".
                return self.note("no usable outline", image, "every shape on it was left out")
        split = split or self._split_by_folder(image)
        sample = Sample(image, self.name(image), frame.shape, tuple(outlines), split, group)
        earlier = self._samples.setdefault(image, sample)
        if earlier != sample:
            raise UserError(
                f"{image} is listed twice, with different labels, splits or groups. Remove one "
                "entry, or point --data at the one annotation file to use."
            )
        return None

    def _outlines(self, image: Path, shapes: Sequence[Shape], frame: Frame) -> list[Outline]:
        outlines = []
        for shape in shapes:
            label = tidy(shape.label)
            if isinstance(shape, BoxOnly):
                self.note(_BOX_ONLY, image, f"a {label} {shape.kind}", OUTLINE_LEFT_OUT)
            elif not label:
                self.note("unlabelled outline", image, "it names no material", OUTLINE_LEFT_OUT)
            elif region := frame.region(shape):
                outlines.append(Outline.of(label, region))
            else:
                detail = f"a {label} outline covers no pixel or lies off the image"
                self.note("empty outline", image, detail, OUTLINE_LEFT_OUT)
        return outlines

    def dataset(self, format_name: str) -> Dataset:
        """What was collected, with a finding for every image that no annotation mentioned."""
        samples = tuple(self._samples.values())
        if not any(sample.outlines for sample in samples):
            if any(finding.kind == _BOX_ONLY for finding in self._findings):
                raise UserError(f"{self.path} {_BOX_ADVICE}")
            causes = (f" ({f.path}: {f.detail})" for f in self._findings)
            cause = next(causes, " (its label files are empty)")
            raise UserError(
                f"{self.path} holds no usable labelled image{cause}. Check that the photos are "
                "readable and lie beside their labels."
            )
        for file, error in self.broken.items():
            if image := self.image_like(file):
                self.note("unreadable file", image, str(error).replace(str(file), file.name))
            elif format_name == "COCO" and self._has_unread_images(file):
                raise error  # A whole split would vanish.
        for image in self.images:
            if image not in self._seen and self.path.is_dir():
                self.note("no labels", image, "no annotation mentions it")
        return Dataset(
            self.root, format_name, self._outlined, samples, tuple(self._findings), self.synthetic
        )

    def _has_unread_images(self, file: Path) -> bool:
        unread = (image for image in self.images if image not in self._seen)
        return any(split_in_file_name(file) or image.parent == file.parent for image in unread)
