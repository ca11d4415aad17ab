"""The `histoquorum` command."""

import errno
import gc
import io
import sys
import warnings
from typing import TYPE_CHECKING, Annotated

import typer

import histoquorum as hq
from histoquorum._version import __version__
from histoquorum.classification.requests import ClassifyRequest, FitRequest, ValidateRequest
from histoquorum.cli.commands import add_command
from histoquorum.errors import InputError
from histoquorum.exporting.requests import ExportRequest
from histoquorum.fusion.requests import AuditRequest, DemoRequest, FuseRequest, SimulateRequest
from histoquorum.reviewing.requests import ReviewRequest
from histoquorum.segmentation.requests import (
    CompareRequest,
    EvaluateRequest,
    PredictRequest,
    TrainRequest,
    UpgradeRequest,
)

if TYPE_CHECKING:
    from histoquorum.reviewing.server import ReviewServer

app = typer.Typer(
    help="Tools for pathology researchers whose experts disagree. For research, not diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _serve(server: "ReviewServer") -> str:
    print(f"{server}\nPress Ctrl-C here to stop.", flush=True)
    server.wait()
    return "Stopped."


add_command(app, "demo", DemoRequest, lambda: hq.demo)
add_command(app, "audit", AuditRequest, lambda: hq.audit)
add_command(app, "fuse", FuseRequest, lambda: hq.fuse)
add_command(app, "simulate", SimulateRequest, lambda: hq.simulate, "Simulated study: {}".format)
add_command(app, "train", TrainRequest, lambda: hq.train)
add_command(app, "compare", CompareRequest, lambda: hq.compare)
add_command(app, "predict", PredictRequest, lambda: hq.predict)
add_command(app, "evaluate", EvaluateRequest, lambda: hq.evaluate)
add_command(app, "export", ExportRequest, lambda: hq.export)
add_command(app, "upgrade", UpgradeRequest, lambda: hq.upgrade)
add_command(app, "review", ReviewRequest, lambda: hq.review, _serve)

classify = typer.Typer(
    help="Classify whole pictures with Gaussian-process experts.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
add_command(classify, "fit", FitRequest, lambda: hq.fit_classifier)
add_command(classify, "predict", ClassifyRequest, lambda: hq.classify_images)
add_command(classify, "validate", ValidateRequest, lambda: hq.validate_classifier)
app.add_typer(classify, name="classify")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"histoquorum {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _explain(error: OSError) -> str:
    cause = error.strerror or str(error)
    place = f": {error.filename}" if error.filename else ""
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        remedy = " Check its permissions, close any program that uses it, or give another --out."
    elif error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, None):  # NumPy gives no number
        remedy = " If the disk is full, free some space or give another --out, and run this again."
    else:
        remedy = ""
    return f"{cause}{place}.{remedy}"


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    # We refuse too large a picture ourselves; Pillow's warning at half that size would only alarm.
    warnings.filterwarnings("ignore", ".*decompression bomb")
    try:
        app(prog_name="histoquorum")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {_explain(error)}")
    except MemoryError:
        sys.exit("Error: out of memory. Try fewer --workers.")
    finally:
        gc.freeze()  # or Python spends up to a second on collecting before it exits
