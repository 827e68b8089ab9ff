"""The `sonostream` command. Only this layer prints errors and exits."""

import atexit
import gc
import os
import sys

import typer

from sonostream.clients.cli import (
    bone_models,
    calibrate,
    checks,
    demo,
    fetal,
    fetal_models,
    files,
    live,
    monitor,
    navigate,
    register,
    replay,
    report,
    serve,
    simulate,
    terminal,
)
from sonostream.clients.descriptions import error_text
from sonostream.engine.errors import SonostreamError

app = typer.Typer(
    help="Live tracked ultrasound to a 3-D bone volume. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    serve.serve,
    replay.replay,
    monitor.monitor,
    live.status,
    live.save,
    live.pause,
    live.resume,
    live.reset,
    live.case,
    live.record,
    checks.check,
    calibrate.calibrate_pivot,
    calibrate.calibrate_phantom,
    calibrate.calibrate_probe,
    checks.calibrate_lag,
    serve.keys,
    files.bone,
    files.reconstruct,
    files.convert,
    files.info,
    register.register,
    navigate.plan,
    navigate.landmarks,
    navigate.check_landmark,
    navigate.tools,
    report.report,
    fetal.detect,
    simulate.simulate,
):
    app.command()(command)
app.command("open")(monitor.open_case)

training = typer.Typer(help="Train a model.", no_args_is_help=True, rich_markup_mode=None)
training.command("bone")(bone_models.train)
training.command("fetal")(fetal_models.train)
training.command("planes")(fetal_models.train_planes)
app.add_typer(training, name="train")

evaluation = typer.Typer(help="Score a model.", no_args_is_help=True, rich_markup_mode=None)
evaluation.command("bone")(bone_models.evaluate)
evaluation.command("fetal")(fetal_models.evaluate)
app.add_typer(evaluation, name="evaluate")


def main() -> None:
    """Run the command that the program's arguments name. A failure prints its cause and exits with 1."""
    terminal.protect_streams()
    # A frame's matrices are too small to gain from BLAS threads, which would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A full collection walks everything that was imported. It would hold up a frame, or the exit, for 50 ms.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="sonostream")
    except (SonostreamError, OSError, MemoryError) as error:
        sys.exit(f"Error: {error_text(error)}")
