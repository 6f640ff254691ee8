"""Recipes: every setting of a run, as validated data that reads from and writes to TOML."""

import dataclasses
import difflib
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from cdw_keras._core.errors import UserError
from cdw_keras._core.parsing import read_text
from cdw_keras.artifacts.recipes import NOT_OF, parse_recipe
from cdw_keras.data.augment import Augment, Sampling, Share
from cdw_keras.runtime.geometry import Hide

BUILT_IN = Path(__file__).parent / "recipes"
_TEXTS = ("licence", "weights", "start_from", "teacher", "frozen", "network")  # never numbers
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)

Auto = Literal["auto"]  # replaced from the data by `resolving.resolve`
Count = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=32, le=2048, multiple_of=16)]


def _keyword_or_file(text: str) -> str:
    keyword = text.strip().lower()
    return keyword if keyword in ("auto", "general", "imagenet", "none") else text


WeightsName = Annotated[str, AfterValidator(_keyword_or_file)]


@dataclass(frozen=True, config=_STRICT)
class SplitRecipe:
    val: Annotated[float, Field(gt=0, lt=0.5)] = 0.15
    """The share of the images for validation, if the data supplies no such split."""
    test: Annotated[float, Field(gt=0, lt=0.5)] = 0.15
    """The share for the test, likewise."""
    weights: WeightsName = "imagenet"
    """Of the MobileNetV4 that finds look-alikes: `imagenet`, a file or `none`."""
    keep_supplied: bool = True
    """False draws all three splits anew."""
    leave_out: tuple[str, ...] = ()
    """Materials not to train on. Their whole photos are dropped. Their outlined pieces still
    teach the segmenter, and are scored."""


@dataclass(frozen=True, config=_STRICT)
class StageRecipe:
    """What the two stages have in common."""

    optimizer: Literal["adamw", "sgd"] = "adamw"
    """Or `sgd`, with momentum 0.9 and `weight_decay` as an L2 penalty on the kernels."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """Of the learning rate; or `constant`."""
    warmup: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    """The share of the steps over which the learning rate first rises."""
    sampling: Sampling = "balanced"
    """`balanced` draws at random and favours rare materials. `passes` shows each example once an
    epoch. `one-copy` shows it once unchanged and once as a fixed augmented copy."""
    keep_aspect: bool | Auto = "auto"
    """False stretches the image or the box to a square. `auto` is true, except where
    `convnext-pooled` names whole photos."""
    patience: Annotated[int, Field(ge=0)] = 0
    """Stop after this many epochs without a lower validation loss; 0 never stops."""


@dataclass(frozen=True, config=_STRICT)
class SegmenterRecipe(StageRecipe):
    network: Literal["mobile", "slim", "paper", "own"] | Auto = "auto"
    """`mobile`, the U-Net on MobileNetV4; `slim`, one of 0.16 M parameters that trains from
    scratch; or `paper`, the U-Net of 31 M. `auto` is `mobile`, or `slim` if you give `filters`
    or another `loss` than `boxes`."""
    weights: WeightsName = "auto"
    """What `mobile` starts from: `general`, the bundled segmenter, which `auto` chooses; or for
    its encoder alone `imagenet`, a file or `none`."""
    loss: Literal["boxes", "cores", "plain"] | Auto = "auto"
    """The head. With `boxes`, which `auto` chooses for `mobile`, each cell gives its piece's box.
    `cores` marks each piece less a rim. `plain` is the foreground alone, which parts no touching
    pieces."""
    filters: Annotated[tuple[Count, ...], Field(min_length=2, max_length=5)] | Auto = "auto"
    """The width of each level of `slim` or `paper`. `auto` is `[16, 32, 48, 64]`, or the
    paper's."""
    input_size: Side | Auto = "auto"
    """The input's longer side. `auto` gives the photos' proportions and the area of 320×320:
    more if the smallest tenth of the fragments would be under 14 px, and less if the median one
    would be over 48 px. For `mobile` it is rounded up to a multiple of 32, as is `window`."""
    window: Side | Auto = "auto"
    """The side of a training window. `auto` is twice a large fragment, from 64 to 144 px, or for
    `mobile` from 128 to 224; with another `sampling` than `balanced` it is the whole input."""
    epochs: Count = 20
    """Validation and a checkpoint follow each."""
    steps: Count | Auto = "auto"
    """In an epoch. `auto` is 225; for `mobile`, as many pixels as the photos have and at least
    four windows of each, in 50 to 250 steps."""
    batch_size: Count | Auto = "auto"
    """`auto` is 8 to 16 windows, by their size."""
    learning_rate: Rate | Auto = "auto"
    """At its peak. `auto` is 0.005, or 0.002 for `mobile`."""
    weight_decay: Share = 0.02
    """See `optimizer`."""
    min_objectness: Share | Auto = "auto"
    """Less certain fragments are dropped. With `auto` the export picks the middle one of those
    that do about best on validation, where a miss weighs about twice a false fragment."""
    augment: Augment = Augment()


@dataclass(frozen=True, config=_STRICT)
class ClassifierRecipe(StageRecipe):
    network: str = "auto"
    """A key of `models.BACKBONES`. `auto` is `mobilenet-short` for fragments, or
    `mobilenet-pooled` if the median one is 128 px long or more. For whole photos it
    is `convnext-pooled`, frozen; or `mobilenet-pooled` with a teacher; or `mobilenet` from
    scratch, from a file of its weights or with nothing frozen."""
    strongest: bool = False
    """Let each `auto` choose accuracy at any size: `siglip` for whole photos, and for fragments
    `convnext-pooled` on four views of up to 288 px."""
    weights: WeightsName = "auto"
    """`imagenet`, `none` or a file. `auto` is `imagenet` if the network has such weights."""
    size: Side | Auto = "auto"
    """The side of a crop. `auto` is 1.5 times the median fragment (twice for `convnext-pooled`)
    or the median photo, and at least 64 px."""
    size_limit: Side | Auto = "auto"
    """Of an `auto` size: 128 px for fragments, 192 for whole photos, and 224 for whole photos
    with `convnext-pooled`."""
    margin: Annotated[float, Field(ge=0.5, le=3)] | Auto = "auto"
    """The crop's side over the box's longer side. `auto` is 1.15, or 0.9 for whole photos;
    `convnext-pooled` sees all of a photo."""
    hide: Hide | Auto = "auto"
    """What a crop blacks out: the `neighbours`, which `auto` chooses, or all the `background`."""
    outlines: Literal["labelled", "found"] = "labelled"
    """With `found`, training crops follow the segmenter's masks, where it finds the piece."""
    frozen: str = "auto"
    """The last layer that does not train. Empty, every layer trains."""
    views: Count | Auto = "auto"
    """Poses of each piece that frozen layers or a teacher see. For frozen layers `auto` is
    2,000 in all and 1 to 16 of each; for a teacher, so many that each is shown 8 times."""
    teacher: str = ""
    """A run whose classifier teaches this one. `--teacher` sets it."""
    epochs: Count = 12
    """Validation and a checkpoint follow each."""
    steps: Count | Auto = "auto"
    """In an epoch. `auto` is one pass over the data, two for a head on whole photos, and more on
    a small set."""
    batch_size: Count = 32
    """Crops in a step."""
    learning_rate: Rate | Auto = "auto"
    """`auto` is 0.0003; or 0.003 from scratch, 0.0005 for a head alone and 0.0001 for ConvNeXt's
    blocks."""
    weight_decay: Share = 0.05
    """See `optimizer`."""
    label_smoothing: Share = 0.1
    """The share of a label that is spread over all materials."""
    min_confidence: Share = 0.6
    """Below it the label is `unknown`."""
    augment: Augment = Augment(zoom=0.15, blur=0.05, crowd=0.2)


@dataclass(frozen=True, config=_STRICT)
class Recipe:
    """Every setting of a run. docs/recipes.md lists them.

    Args:
        seed: Seeds the split, the weights and the augmentation.
        licence: Of the trained weights; it is copied into `model.json`.
        start_from: A run or a bundled model to fine-tune.
        precision: Of the arithmetic in training. Weights and exports stay float32.
        split: How the images are split.
        segmenter: The first stage.
        classifier: The second stage.

    Example:
        >>> from cdw_keras.training import Recipe
        >>> Recipe().replace({"classifier.epochs": 20}).classifier.epochs
        20
    """

    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    licence: str = "not stated"
    start_from: str = ""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    split: SplitRecipe = SplitRecipe()
    segmenter: SegmenterRecipe = SegmenterRecipe()
    classifier: ClassifierRecipe = ClassifierRecipe()

    def tables(self) -> dict[str, Any]:
        content = dataclasses.asdict(self)
        for stage, idle in NOT_OF.items():
            for key in idle:
                del content[stage]["augment"][key]
        return content

    def toml(self) -> str:
        return tomli_w.dumps(self.tables())

    def settings(self) -> dict[str, Any]:
        """Every setting by its dotted key."""
        return dict(flatten(self.tables()))

    def stage_settings(self, stage: str) -> dict[str, Any]:
        return {"seed": self.seed} | dict(flatten(self.tables()[stage]))

    @staticmethod
    def of(tables: dict[str, Any], origin: Path) -> Recipe:
        """From the settings that differ from the default, or from the recipe `based_on`."""
        base, names = tables.get("based_on"), _built_in()
        if base is not None and base not in list(names):
            raise UserError(
                f"{origin}: based_on cannot be {base!r}. Give one of: {', '.join(names)}."
            )
        changes = {key: value for key, value in flatten(tables) if key != "based_on"}
        return (load_recipe(names[base]) if base else Recipe()).replace(changes, str(origin))

    def replace(self, changes: Mapping[str, Any], origin: str = "--set") -> Recipe:
        """A copy with the settings under some dotted keys changed."""
        content, known = dataclasses.asdict(self), self.settings()
        for key, value in changes.items():
            if key not in known:
                raise UserError(f"{origin}: {key} is not a setting. {_similar(key, known)}")
            *sections, name = key.split(".")
            table = content
            for section in sections:
                table = table[section]
            value = [value] if name == "leave_out" and isinstance(value, str) else value
            table[name] = str(value) if name in _TEXTS else value
        try:
            return _ADAPTER.validate_python(content)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"])) + "."
            key = next(key for key in changes if place.startswith(f"{key}."))
            rules = [
                problem["msg"].removeprefix("Input should be ")
                for problem in error.errors()
                if ".".join(map(str, problem["loc"])).startswith(key)
            ]
            raise UserError(
                f"{origin}: {key} cannot be {changes[key]!r}. Give {', or '.join(rules)}."
            ) from error


_ADAPTER = TypeAdapter(Recipe)


def flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _similar(key: str, known: Iterable[str]) -> str:
    close = [name for name in known if name.endswith(f".{key}")]
    close = close or difflib.get_close_matches(key.lower(), list(known))
    return f"Did you mean {' or '.join(close)}?" if close else "docs/recipes.md lists them."


def _built_in() -> dict[str, Path]:
    return {file.stem: file for file in sorted(BUILT_IN.glob("*.toml"))}


def load_recipe(recipe: str | os.PathLike[str] | Recipe = "default") -> Recipe:
    """Read a recipe.

    Args:
        recipe: A built-in name, or a TOML file of the settings that differ from the default.

    Returns:
        The recipe, in which "auto" stands for what will follow from the data.

    Example:
        >>> from cdw_keras.training import load_recipe
        >>> load_recipe("resnet50").classifier.network
        'resnet50'
    """
    if isinstance(recipe, Recipe):
        return recipe
    names = _built_in()
    path = Path(recipe) if Path(recipe).is_file() else names.get(os.fspath(recipe))
    if path is None:
        raise UserError(f"--recipe {recipe} is neither a file nor one of: {', '.join(names)}.")
    return Recipe.of(parse_recipe(read_text(path), path), path)


def parse_settings(pairs: Iterable[str]) -> dict[str, Any]:
    """Read `--set KEY=VALUE` options. A value is TOML, or else plain text."""
    settings = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise UserError(f"--set {pair} has no value. Write it as KEY=VALUE.")
        try:
            settings[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key] = value
    return settings
