"""A small simulated segmentation task: coloured discs on a pale field."""

import numpy as np
from studies import disc, save

COLOURS = np.array([(225, 205, 220), (190, 60, 90), (70, 60, 160)])
# timm's smallest ResNet, from random weights, so that tests are quick and need no download.
TINY = {"backbone": "test_resnet", "weights": "random", "scale": 1, "crop": 64, "batch_size": 4}


def scene(seed, size=96):
    rng = np.random.default_rng(seed)
    labels = np.zeros((size, size), np.uint8)
    for value in (1, 2):
        centre = tuple(rng.integers(size // 5, size * 4 // 5, 2).tolist())
        labels = disc(value, size // 4, centre, on=labels)
    image = (COLOURS[labels] + rng.normal(0, 8, (size, size, 3))).clip(0, 255).astype(np.uint8)
    return image, labels


def write_task(root, images=10, raters=("anna", "ben", "cleo"), values=(0, 3, 4)):
    """Images named p<patient>_<n>, two for each patient; each rater is off by a few pixels."""
    for index in range(images):
        image, labels = scene(index)
        name = f"p{index // 2}_{index % 2}.png"
        save(root / "images" / name, image)
        for shift, rater in enumerate(raters):
            save(root / "masks" / rater / name, np.uint8(values)[np.roll(labels, shift - 1, 0)])
    return root
