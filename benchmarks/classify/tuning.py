"""Fine-tuned classifiers on real mitoses and colorectal tiles, each tested on other slides.

Every model is `classify fit --minutes N --balanced` with no other setting, and is read back from
its file. The whole takes 22 models; --tasks and --parts choose some of them.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import histoquorum as hq
from histoquorum.experts.folds import assign_folds
from histoquorum.metrics.classification import Outcome

DATA = Path(__file__).parents[3] / "shared" / "data"
MITOSES, KATHER = DATA / "mitoses", DATA / "kather2016"
# The table that is trained on, the one that is scored against, and the number of folds by slide.
TASKS = {
    "votes": (MITOSES / "ratings.csv", MITOSES / "majority.csv", 5),
    "majority": (MITOSES / "majority.csv", MITOSES / "majority.csv", 5),
    "laboratories": (MITOSES / "ratings.csv", MITOSES / "majority.csv", None),
    "kather": (KATHER / "labels.csv", KATHER / "labels.csv", 10),
}


def parts_of(labels, slides, n_folds):
    if n_folds:
        return assign_folds(labels, slides, n_folds, np.random.default_rng(0))
    return np.char.startswith(slides, "TUPAC16").astype(int)  # part 0 tests on MIDOG21


def fit_and_test(table, names, tested, recipe, device):
    """The model's answers for the tested pictures, and what `fit` said."""
    root = table.parent if table.parent == MITOSES else KATHER / "images"
    with tempfile.TemporaryDirectory() as folder:
        split, parts = Path(folder, "split.csv"), np.where(tested, "test", "train")
        with split.open("w", newline="") as file:
            csv.writer(file).writerows([("image", "part"), *zip(names, parts, strict=True)])
        began = time.perf_counter()
        fitted = hq.fit_classifier(table, Path(folder, "m.hqc"), recipe, split=split, device=device)
        seconds, model = time.perf_counter() - began, hq.load_classifier(fitted.out, device=device)
        found = model.predict([root / name for name in names[tested]])
    tuned = fitted.metrics.get("tuned")
    how = "{share:.0%} at {side}, {steps} steps".format(**tuned) if tuned else "not tuned"
    return model.labels, found, f"{how}, {seconds:.0f} s"


def show(task, part, how, labels, truth, chosen, probabilities):
    codes = truth[:, None] == np.array(labels)
    present = codes.any(axis=0)
    likeliest = Outcome(codes, probabilities, exclusive=True)
    cells = [
        f"{likeliest.accuracy():.3f}",
        f"{balanced_accuracy_score(truth, chosen):.3f}",
        f"{roc_auc_score(codes[:, present], probabilities[:, present]):.3f}",
        f"{likeliest.calibration_error():.3f}",
    ]
    print(f"| {task} | {part} | {len(truth):,} | {how} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--parts", nargs="+", type=int, help="the folds to run; by default all")
    parser.add_argument("--minutes", type=float, default=10, help="0 leaves the encoder as it is")
    parser.add_argument("--features", default="")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    recipe = hq.Recipe(options.features, balanced=True, minutes=options.minutes or None)
    print("| Task | Part | Pictures | Model | Accuracy | Balanced | AUC | Calibration error |")
    print("|---" * 8 + "|")
    for task in options.tasks:
        table, reference, n_folds = TASKS[task]
        with reference.open() as file:
            names, truth, slides = np.array(list(csv.reader(file))[1:]).T
        parts, results = parts_of(truth, slides, n_folds), []
        for part in options.parts or np.unique(parts):
            labels, found, how = fit_and_test(table, names, parts == part, recipe, options.device)
            results.append((truth[parts == part], found.labels, found.probabilities))
            show(task, part, how, labels, *results[-1])
        if len(results) > 1:
            show(task, "pooled", "", labels, *map(np.concatenate, zip(*results, strict=True)))


if __name__ == "__main__":
    main()
