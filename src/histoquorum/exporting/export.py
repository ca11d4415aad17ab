"""`export`, which hands each kind of model to its own writer."""

from pathlib import Path

from histoquorum.arguments import takes
from histoquorum.exporting.classifiers import export_classifier
from histoquorum.exporting.requests import ExportRequest
from histoquorum.exporting.segmenters import export_segmenter
from histoquorum.runs.output import output_folder
from histoquorum.runs.results import Result


@takes(ExportRequest)
def export(request: ExportRequest) -> Result:
    """Write `model.onnx`, and `description.json` with its classes, scale and normalisation.

    A segmenter's folder is also a bioimage.io package. No name or pixel of the study is copied.

    Examples
    --------
    >>> (hq.export("model", "exported").out / "model.onnx").exists()
    True
    """
    model, out = Path(request.model), Path(request.out)
    write = export_classifier if model.is_file() else export_segmenter
    with output_folder(out, command="export", inputs=[model]) as stage:
        summary = [f"Exported {model} to {out}.", *write(model, stage.path)]
        stage.record = {"settings": request.settings}
    return Result(out, {}, summary)
