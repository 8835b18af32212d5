"""Write the backbone's features for each file.

    vidjax embed runs/a my_videos --output features.npz

The file holds `paths` [N] and `features` [N, width]. Broken files are named on stderr and left out, and the
exit status is then 1.
"""

import argparse
import sys

from vidjax.cli import options
from vidjax.errors import MediaError, UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_files(parser)
    parser.add_argument("--output", required=True, metavar="FILE.npz", help="the file to write")


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from vidjax.storage import as_path
    from vidjax.storage.outputs import check_output, writing_output

    output = as_path(arguments.output)
    if output.suffix != ".npz":
        raise UserError(f"--output must name an .npz file, not {output}.")
    check_output(output, command="embed", inputs=arguments.files)
    model = options.read_model(arguments)
    paths = []
    rows = []
    status = 0
    for path, features in model.embed_each(arguments.files):
        if isinstance(features, MediaError):
            print(f"vidjax: {features}", file=sys.stderr)
            status = 1
        else:
            paths.append(path)
            rows.append(features)
    if rows:
        with writing_output(output, command="embed") as file:
            np.savez(file, paths=np.array(paths), features=np.stack(rows))
    return status
