"""The folder that `masks` writes: `masks.json`, `images/`, `masks/` and the user's rejects."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from cdw_keras.data.readers.masks import read_mask
from cdw_keras.data.readers.shapes import Pixels
from cdw_keras.data.readers.source import Source
from cdw_keras.errors import UserError
from cdw_keras.files import from_cell, read_text, read_versioned
from cdw_keras.names import fold
from cdw_keras.runtime.images import ImageError

FORMAT_VERSION = 1
INDEX_FILE = "masks.json"
REJECTS_FILE = "rejects.txt"
_REMEDY = "Run `masks` again, into another folder."


@dataclass(frozen=True)
class MaskedImage:
    path: str  # below `images/`
    mask: str  # within the folder
    label: str
    split: str | None = None
    group: str | None = None

    @property
    def photo(self) -> str:
        return f"images/{self.path}"


def read_index(folder: Path) -> tuple[dict[str, Any], list[MaskedImage]]:
    """How the masks were made, and their images."""
    content = read_versioned(folder / INDEX_FILE, FORMAT_VERSION, _REMEDY)
    try:
        return content["method"], [MaskedImage(**entry) for entry in content["images"]]
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / INDEX_FILE} is damaged ({error!r}). {_REMEDY}") from error


def read_rejects(folder: Path, images: Sequence[MaskedImage]) -> set[str]:
    """The paths that `rejects.txt` means. A line is any path that ends in a photo or its mask."""
    file = folder / REJECTS_FILE
    if not file.exists():
        return set()
    meant = defaultdict(set)
    for image in images:
        for name in (image.photo, image.mask, PurePosixPath(image.path).with_suffix("")):
            parts = PurePosixPath(fold(str(name))).parts
            for start in range(len(parts)):
                meant[parts[start:]].add(image.path)
    whole = {fold(image.path): {image.path} for image in images}
    rejects: set[str] = set()
    for number, line in enumerate(read_text(file).splitlines(), start=1):
        written = fold(from_cell(line.strip().strip('"'))).replace("\\", "/")
        parts = PurePosixPath(written).parts
        endings = (meant.get(parts[start:]) for start in range(len(parts)))
        found = whole.get(written) or next(filter(None, endings), set())
        if len(found) != 1 and written and not written.startswith("#"):
            problem = f"fits {' and '.join(sorted(found)[:2])}" if found else "fits no image"
            raise UserError(
                f"{file}, line {number}: {line.strip()} {problem}. Write one path on each line, "
                "as review.csv has it."
            )
        rejects |= found
    return rejects


def read(source: Source) -> bool:
    folder = source.root
    if folder / INDEX_FILE not in source.annotation_files(".json"):
        return False
    if not any(file.name == INDEX_FILE for file, _ in source.json_files("method")):
        return False  # Someone's COCO file of the same name.
    _, images = read_index(folder)
    rejects = read_rejects(folder, images)
    for image in images:
        photo = folder / image.photo
        source.ignore([folder / image.mask])
        if image.path in rejects:
            source.note("rejected mask", photo, f"{REJECTS_FILE} lists it")
            continue
        try:
            shape, pieces, _ = read_mask(folder / image.mask)
        except ImageError as error:
            source.note("unreadable file", photo, f"its mask {image.mask}: {error.reason}")
            continue
        if pieces:
            shapes = [Pixels(image.label, outline.region(shape)) for _, outline in pieces]
            source.add(photo, shapes, shape, image.split, image.group)
        else:  # More often a piece that was missed than an empty scene.
            source.note("empty mask", photo, "its automatic mask marks nothing")
    return True
