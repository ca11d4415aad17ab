"""`histoquorum classify`: fit, predict and validate."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import histoquorum as hq
from histoquorum.cli.console import progress_bars
from histoquorum.cli.options import (
    Group,
    GroupPattern,
    Images,
    Out,
    Scheduler,
    Seed,
    SkipBad,
    Workers,
)

app = typer.Typer(
    help="Classify whole pictures with Gaussian-process experts.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _option(name: str, metavar: str, text: str, **more: Any) -> Any:
    return Option(name, metavar=metavar, help=text, **more)


Data = Annotated[
    Path, Argument(metavar="DATA", help="A folder of class folders, or a CSV or xlsx table.")
]
Features = Annotated[
    str,
    _option("--features", "NAME", "paper, bow, dinov2, a timm name or NAME=FILE; join with +."),
]
Experts = Annotated[
    str, _option("--experts", "K", "A number; auto, which grows with the data; or best of several.")
]
Weighting = Annotated[
    str, _option("--weighting", "RULE", "variance, or paper for the equations as printed.")
]
Augment = Annotated[
    int, _option("--augment", "N", "Also train on N restained copies of each picture.")
]
ImageColumn = Annotated[
    str | None, _option("--image-column", "COLUMN", "Table column that names the pictures.")
]
Labels = Annotated[
    str | None, _option("--labels", "A,B,...", "Table column of classes, or the 0/1 columns.")
]
NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor write cached features.")]


@app.command()
def fit(
    data: Data,
    out: Annotated[Path, _option("--out", "MODEL", "File for the model.")],
    features: Features = "paper",
    images: Images = None,
    image_column: ImageColumn = None,
    labels: Labels = None,
    group: Group = None,
    group_pattern: GroupPattern = None,
    experts: Experts = "auto",
    weighting: Weighting = "variance",
    augment: Augment = 0,
    seed: Seed = 0,
    skip_bad: SkipBad = False,
    no_cache: NoCache = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Train a classifier on labelled pictures."""
    labelled = _read(data, images, image_column, labels, group, group_pattern)
    recipe = _recipe(features, experts, weighting, augment, seed)
    with progress_bars() as progress:
        result = hq.fit_classifier(
            labelled,
            out,
            recipe,
            skip_bad=skip_bad,
            cache=not no_cache,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    print(result)


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file from `classify fit`.")],
    images: Annotated[Path, Argument(metavar="IMAGES", help="A picture, or a folder of them.")],
    out: Out,
    features: Annotated[
        str | None, _option("--features", "NAME", "The model's features, if their weights moved.")
    ] = None,
    training_images: Annotated[
        Path | None, _option("--training-images", "DIR", "The training pictures, if they moved.")
    ] = None,
    skip_bad: SkipBad = False,
    no_cache: NoCache = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Label new pictures, with confidence and reasons."""
    with progress_bars() as progress:
        result = hq.classify_images(
            model,
            images,
            out,
            features=features,
            training_images=training_images,
            skip_bad=skip_bad,
            cache=not no_cache,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    print(result)


@app.command()
def validate(
    data: Data,
    out: Out,
    features: Features = "paper",
    images: Images = None,
    image_column: ImageColumn = None,
    labels: Labels = None,
    group: Group = None,
    group_pattern: GroupPattern = None,
    experts: Experts = "auto",
    weighting: Weighting = "variance",
    augment: Augment = 0,
    folds: Annotated[int, _option("--folds", "N", "Number of folds.")] = 10,
    baselines: Annotated[
        str | None,
        _option("--baselines", "A,B,...", "m1, m2, paper_weights or none; by default all."),
    ] = None,
    m1_encoder: Annotated[str, _option("--m1-encoder", "NAME", "M1's network.")] = "resnet18",
    max_experts: Annotated[
        int, _option("--max-experts", "K", "End of the curve over K; 0 skips it.", min=0, max=100)
    ] = 15,
    seed: Seed = 0,
    skip_bad: SkipBad = False,
    no_cache: NoCache = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Cross-validate a classifier beside its baselines."""
    labelled = _read(data, images, image_column, labels, group, group_pattern)
    recipe = _recipe(features, experts, weighting, augment, seed)
    with progress_bars() as progress:
        result = hq.validate_classifier(
            labelled,
            out,
            recipe,
            folds=folds,
            baselines=[] if baselines == "none" else _split(baselines and baselines.lower()),
            m1_encoder=m1_encoder,
            max_experts=max_experts,
            skip_bad=skip_bad,
            cache=not no_cache,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    print(result)


def _split(names: str | None) -> list[str] | None:
    return [name.strip() for name in names.split(",")] if names else None


def _read(
    data: Path,
    images: Path | None,
    image_column: str | None,
    labels: str | None,
    group: str | None,
    group_pattern: str | None,
) -> Any:
    return hq.read_labels(
        data,
        images=images,
        image_column=image_column,
        labels=_split(labels),
        group=group,
        group_pattern=group_pattern,
    )


def _recipe(features: str, experts: Any, weighting: Any, augment: int, seed: int) -> Any:
    return hq.Recipe(
        features, int(experts) if experts.isdecimal() else experts, weighting, augment, seed
    )
