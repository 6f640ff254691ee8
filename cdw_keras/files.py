"""Writing and reading the project's own files."""

import contextlib
import csv
import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cdw_keras.errors import UserError

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_text(path: Path) -> str:
    """Read a user's text file: UTF-8, or UTF-16 as Windows saves it."""
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


def parse_toml(text: str, origin: Path) -> dict[str, Any]:
    """Parse a user's TOML, whatever its line endings."""
    try:
        return tomllib.loads("\n".join(text.splitlines()))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{origin} is not valid TOML ({error}). Mend that line.") from error


def read_json(path: Path, remedy: str) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is not readable JSON ({error}). {remedy}") from error


def read_versioned(path: Path, version: int, remedy: str) -> dict[str, Any]:
    """Read a JSON file of ours, refusing one that a newer release wrote."""
    content = read_json(path, remedy)
    found = content.pop("format_version", None) if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise UserError(f"{path} has no format_version, so cdw_keras did not write it. {remedy}")
    if found > version:
        raise UserError(
            f"{path} has format version {found} and this release reads up to {version}. "
            "Upgrade cdw_keras."
        )
    return content


def as_cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def from_cell(text: str) -> str:
    """Undo `as_cell`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


@contextlib.contextmanager
def csv_writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Mapping[str, Any]], Any]]:
    """Yield a function that appends one row to `path` at once."""
    with path.open("w", 1, "utf-8", errors="backslashreplace", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(as_cell, columns))
        yield lambda row: writer.writerow([as_cell(row[column]) for column in columns])


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with atomic(path) as partial, csv_writer(partial, columns) as write:
        for row in rows:
            write(row)


def claim_outputs(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    """Create an output folder, refusing to replace earlier results unless asked to."""
    taken = [name for name in names if (folder / name).exists()]
    if taken and not overwrite:
        raise UserError(f"{folder} already holds {taken[0]}. Give another --out, or --overwrite.")
    folder.mkdir(parents=True, exist_ok=True)
