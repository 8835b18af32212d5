"""Write the backbone's features for each file, or for each window of it.

    vidjax embed runs/a my_videos --output features.npz
    vidjax embed runs/a long_video.mp4 --window 2 --level frames --layer 6 --output frames.npz

The file holds `paths` [N] and `features` [N, ...], with `start` and `end` for windows. Broken files are named
on stderr and left out, and the exit status is then 1.
"""

import argparse
import sys
from collections.abc import Iterator

from vidjax.cli import options
from vidjax.errors import MediaError, UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_files(parser)
    parser.add_argument("--output", required=True, metavar="FILE.npz", help="the file to write")
    parser.add_argument(
        "--window", type=float, metavar="SECONDS", help="a row for each stretch of this length"
    )
    parser.add_argument(
        "--window-step",
        type=float,
        metavar="SECONDS",
        help="between the windows' starts (default: their length)",
    )
    parser.add_argument(
        "--level",
        choices=("pooled", "frames", "tokens"),
        default="pooled",
        help="one vector (default), one for each time step, or one for each token",
    )
    parser.add_argument(
        "--layer", type=int, metavar="N", help="after this many blocks, or stages (default: all of them)"
    )


def run(arguments: argparse.Namespace) -> int:
    from vidjax.inference.feature_files import write_embeddings
    from vidjax.inference.features import Embedding
    from vidjax.storage import as_path
    from vidjax.storage.outputs import check_output, writing_output

    output = as_path(arguments.output)
    if output.suffix != ".npz":
        raise UserError(f"--output must name an .npz file, not {output}.")
    check_output(output, command="embed", inputs=arguments.files)
    results = options.read_model(arguments).embed_each(
        arguments.files,
        window=arguments.window,
        step=arguments.window_step,
        level=arguments.level,
        layer=arguments.layer,
    )
    status = 0

    def readable() -> Iterator[Embedding]:
        nonlocal status
        for result in results:
            if isinstance(result, MediaError):
                print(f"vidjax: {result}", file=sys.stderr)
                status = 1
            else:
                yield result

    with writing_output(output, command="embed") as file:
        write_embeddings(file, readable())
    return status
