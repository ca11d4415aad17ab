"""The arguments of `export`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from histoquorum.arguments import About
from histoquorum.runs.options import Out, RunOptions


@dataclass(frozen=True)
class ExportRequest(RunOptions):
    """Write a model as ONNX, and a segmenter as a bioimage.io package too."""

    model: Annotated[
        str | Path, About("MODEL", "A folder by `train`, or a file by `classify fit --minutes`.")
    ]
    out: Out
