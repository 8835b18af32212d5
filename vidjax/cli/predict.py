"""Name the class of each file, or predict its numbers.

    vidjax predict runs/a clip.mp4 more_clips/
    vidjax predict runs/a long_video.mp4 --window 2
    vidjax predict runs/a clip.mp4 --draw

Prints the path, the class and its probability, or a regression model's values. A segmentation model writes a
mask and an overlay for each image, and for each frame of a video. Broken files are named on stderr, and the
exit status is then 1.
"""

import argparse
import dataclasses
import itertools
import json
import sys
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from vidjax.cli import options
from vidjax.errors import MediaError

if TYPE_CHECKING:
    from vidjax.inference.model import Model
    from vidjax.tasks import Prediction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_files(parser)
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object a line, with the five likeliest classes"
    )
    parser.add_argument(
        "--window",
        type=float,
        metavar="SECONDS",
        help="label each stretch of this length, and print its start and end",
    )
    parser.add_argument(
        "--window-step",
        type=float,
        metavar="SECONDS",
        help="between the windows' starts (default: their length)",
    )
    parser.add_argument("--draw", action="store_true", help="draw where the model looked")
    parser.add_argument(
        "--output",
        default="predictions",
        metavar="DIR",
        help="for drawings and masks; nothing in it is overwritten (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    model = options.read_model(arguments)
    status = 0
    for result in model.predict_each(arguments.files, window=arguments.window, step=arguments.window_step):
        if isinstance(result, MediaError):
            print(f"vidjax: {result}", file=sys.stderr)
            status = 1
            continue
        images = _write_images(model, result, arguments)
        print(_json_line(result, images) if arguments.json else _text_line(result, images), flush=True)
    return status


def _json_line(result: "Prediction", images: dict[str, str]) -> str:
    from vidjax.tasks import MaskPrediction, NumericPrediction

    fields: dict[str, Any] = {"path": result.path}
    if result.start is not None:
        fields |= {"start": result.start, "end": result.end}
    if isinstance(result, NumericPrediction):
        return json.dumps(fields | {"values": result.values} | images)
    fields |= {"prediction": result.prediction, "score": result.score}
    if isinstance(result, MaskPrediction) and result.frame is not None:
        fields["frame"] = result.frame
    fields["top"] = dict(itertools.islice(result.scores.items(), 5))
    return json.dumps(fields | images)


def _text_line(result: "Prediction", images: dict[str, str]) -> str:
    from vidjax.tasks import NumericPrediction

    cells = [result.path]
    if result.start is not None:
        cells += [f"{result.start:.2f}", f"{result.end:.2f}"]
    if isinstance(result, NumericPrediction):
        cells += [f"{name}={value}" for name, value in result.values.items()]
    else:
        cells += [result.prediction, f"{result.score:.4f}"]
    return "\t".join([*cells, *images.values()])


def _write_images(model: "Model", result: "Prediction", arguments: argparse.Namespace) -> dict[str, str]:
    from vidjax.inference import drawing
    from vidjax.inference.mask_images import mask_and_overlay
    from vidjax.tasks import MaskPrediction

    drawn = {"focus": model.draw_focus(result)} if arguments.draw else {}
    if isinstance(result, MaskPrediction):
        drawn |= mask_and_overlay(result, model.class_names)
        if result.frame is not None:
            # A frame's files are named by its number, so that they sort in the video's order.
            name = f"{PurePosixPath(result.path).stem}_{result.frame:06}.png"
            result = dataclasses.replace(result, path=name, start=None)
    return drawing.save_beside_each_other(drawn, arguments.output, result)
