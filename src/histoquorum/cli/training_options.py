"""Options of the commands that train or run networks."""

from pathlib import Path
from typing import Annotated

from typer import Option

from histoquorum.choices import Preset

PresetName = Annotated[
    Preset, Option("--preset", case_sensitive=False, help="The recipe that other options change.")
]
Backbone = Annotated[
    str | None, Option("--backbone", metavar="NAME", help="A timm network, such as resnet50.")
]
Weights = Annotated[
    str | None,
    Option("--weights", metavar="FILE|random", help="Instead of the backbone's published weights."),
]
Split = Annotated[
    Path | None, Option("--split", metavar="FILE", help="A table with the columns image and part.")
]
Epochs = Annotated[int | None, Option("--epochs", metavar="N", help="The length of training.")]
Minutes = Annotated[
    float | None, Option("--minutes", metavar="N", help="Fit the schedule to this time instead.")
]
Scale = Annotated[
    float | None, Option("--scale", metavar="FACTOR", help="Resize images by this, such as 0.5.")
]
Crop = Annotated[int | None, Option("--crop", metavar="PIXELS", help="The side of training crops.")]
BatchSize = Annotated[
    int | None, Option("--batch-size", metavar="N", help="Crops in each step of each process.")
]
LearningRate = Annotated[
    float | None, Option("--learning-rate", metavar="RATE", help="The highest learning rate.")
]
Device = Annotated[
    str | None,
    Option("--device", metavar="NAME", help="cpu, cuda or mps; by default a CUDA GPU if any."),
]
