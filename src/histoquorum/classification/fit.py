"""`classify fit`: labelled pictures to a model file."""

import time
from dataclasses import asdict, replace
from itertools import compress
from pathlib import Path
from typing import Any

from histoquorum.arguments import takes
from histoquorum.classification.dataset import Dataset, TrainingSet, load_dataset, make_experts
from histoquorum.classification.extraction import anchored, make_extractor
from histoquorum.classification.image_classifier import ImageClassifier
from histoquorum.classification.labels.labelled_images import describe_data, labels_of
from histoquorum.classification.model_file import refuse_overwrite, save_classifier
from histoquorum.classification.requests import FitRequest, Recipe
from histoquorum.classification.slides.tiles import TileSize
from histoquorum.classification.verdict import guessing_warning, held_out_scores, hurry_warning
from histoquorum.experts.holdout import HeldOut
from histoquorum.metrics.classification import Outcome
from histoquorum.networks.recipe import check_mpp
from histoquorum.runs.cluster import on_cluster
from histoquorum.runs.output import output_file, refuse_overlap, without_nan
from histoquorum.runs.parallel import Pool
from histoquorum.runs.results import Result
from histoquorum.wording import counted, listed


@takes(FitRequest)
@on_cluster
def fit_classifier(request: FitRequest) -> Result:
    """Train on `data`, or on its training part if it is split, and write the file `out`.

    Returns
    -------
    Result
        Its `metrics` have the `balanced_accuracy` and the `auc` of held-out pictures.

    Examples
    --------
    >>> grades = hq.simulate("graded", form="tiles", cores=6) / "grades.csv"
    >>> hq.fit_classifier(grades, "model.hqc", hq.Recipe(balanced=True)).metrics["images"]
    48
    """
    started = time.perf_counter()
    labelled, out, recipe = labels_of(request), Path(request.out), request.recipe or Recipe()
    pool = Pool(request.workers, request.progress)
    refuse_overlap(out, labelled.inputs)
    refuse_overwrite(out)
    check_mpp(None, request.image_mpp)
    with output_file(out) as draft:
        extractors = {name: make_extractor(name, request.device) for name in recipe.names}
        dataset = load_dataset(labelled, recipe, extractors, request)
        spent = time.perf_counter() - started
        train = dataset.training_set(dataset.trainable, recipe, request, spent)
        pool.report("Training", 0, 1)
        classifier = make_experts(recipe, len(train.X), pool.workers)
        held_out = classifier.fit_held_out(train.X, train.y, train.groups, fresh=train.fresh)
        encoder = train.tuned.stored() if train.tuned else None
        fingerprints = [each.fingerprint for each in (*extractors.values(), encoder) if each]
        shares = train.shares[classifier.classes_] if recipe.balanced else None
        used, root = dataset.data, dataset.data.root
        paths = [used.examples[index].path for index in train.pictures]
        model = ImageClassifier(
            labels=[used.labels[index] for index in classifier.classes_],
            space=replace(train.space, names=[anchored(name) for name in train.space.names]),
            fingerprints=fingerprints,
            brightness=dataset.brightness,
            classifier=classifier,
            training_folder=str(root.resolve()),
            training_images=[
                (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
                for path in paths
            ],
            settings=asdict(recipe) | {"grouped_by": used.grouped_by, "skipped": used.problems},
            shares=shares,
            tile=TileSize.of(paths, request.image_mpp),
            encoder=encoder,
            training_labels=["; ".join(sorted(used.examples[i].labels)) for i in train.pictures],
        )
        outcome = _outcome(dataset, train, held_out, model)
        model.settings["held_out"] = without_nan(held_out_scores(outcome)) if outcome else {}
        if hurried := hurry_warning([train.tuned.record] if train.tuned else []):
            model.settings["hurried"] = True
        save_classifier(draft, model)
    pool.report("Training", 1, 1)
    done = "Only the train part was trained on. " * bool(used.split_by)
    done += f"Experts: {classifier.n_experts_}. Model: {out}"
    metrics: dict[str, Any] = {"images": len(dataset.trainable)}
    summary = [*describe_data(used), f"The pictures are of {model.tile.describe()}."]
    if train.tuned:
        beside = f" Beside it are the fixed features {'+'.join(recipe.names)}."
        summary.append(str(train.tuned) + beside * bool(recipe.names))
        metrics["tuned"] = train.tuned.record
    if outcome:
        metrics |= model.settings["held_out"] | {"held_out": len(outcome.truth)}
        summary = [*guessing_warning(outcome, recipe), *summary, _scored(outcome, model)]
    else:
        summary.insert(0, "There are too few pictures to test this classifier. Do not rely on it.")
    return Result(out, metrics, [*hurried, *summary, done])


def _outcome(
    dataset: Dataset, train: TrainingSet, held_out: HeldOut, model: ImageClassifier
) -> Outcome | None:
    """None unless pictures with different labels could be held out."""
    real = held_out.rows < len(train.pictures)  # the others are restained copies
    truth = dataset.codes[train.pictures[held_out.rows[real]]][:, model.classifier.classes_]
    if not (truth != truth[:1]).any():
        return None
    return Outcome(truth, held_out.probabilities[real], model.exclusive, model.shares)


def _scored(outcome: Outcome, model: ImageClassifier) -> str:
    group, how = model.settings["grouped_by"], "singly, so new slides may do worse"
    if group and model.classifier.calibrated_by_group_:
        how = f"by {group}"
    unscored = list(compress(model.labels, outcome.truth.sum(axis=0) == 0))
    return (
        f"Balanced accuracy {outcome.balanced_accuracy():.1%} and AUC {outcome.mean_auc():.3f} "
        f"on {counted(len(outcome.truth), 'picture')} held out {how}."
    ) + f" None of {listed(unscored)} could be held out." * bool(unscored)
