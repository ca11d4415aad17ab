"""Whether DSF's labels help a small network find pattern 5, against a simulated truth."""

import argparse
from pathlib import Path

import histoquorum as hq


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the study and the comparison; resumable")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    study = options.folder / "simulated-study"
    if not (study / "run.json").exists():
        hq.simulate(study, cores=120, size=256, seed=2)
    result = hq.compare(
        study,
        options.folder / "comparison",
        truth=study / "truth",
        seeds=options.seeds,
        backbone="test_resnet",
        weights="random",
        scale=0.5,
        crop=64,
        batch_size=16,
        epochs=15,
        learning_rate=0.01,
    )
    print("| Row | Dice of pattern 5 | Mean IoU |\n|---|---|---|")
    for row, scores in result.metrics["rows"].items():
        spreads = scores["truth"]["classes"]["pattern 5"], scores["truth"]["mean_iou"]
        cells = (f"{each['mean']:.2f} ± {each['deviation'] or 0:.2f}" for each in spreads)
        print(f"| {row} | {' | '.join(cells)} |")
    print(f"\n{result}")


if __name__ == "__main__":
    main()
