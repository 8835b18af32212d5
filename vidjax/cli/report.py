"""Write one HTML page that shows and compares runs.

    vidjax report runs/a runs/b --output report.html

It has the scores with their intervals, the curves and the config differences, and from each run's last
validation the worst mistakes, each class's score and the confusion matrix. A sweep's folder stands for all
its runs.
"""

import argparse

from vidjax.cli import options
from vidjax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run directory, or a folder of them")
    parser.add_argument(
        "--output",
        default="report.html",
        metavar="FILE.html",
        help="the page to write (default: %(default)s)",
    )
    options.add_data(parser, instead="scores each run on this data, in place of its last validation")
    parser.add_argument("--split", default="val", help="of --data (default: %(default)s)")
    options.add_trust(parser)


def run(arguments: argparse.Namespace) -> None:
    from vidjax.evaluation.findings import Findings
    from vidjax.evaluation.thumbnails import Thumbnails
    from vidjax.inference.model import load
    from vidjax.report.page import find_runs, render
    from vidjax.storage import as_path
    from vidjax.storage.outputs import check_output, write_output

    output = as_path(arguments.output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--output must name an .html file, not {output}.")
    runs = find_runs(arguments.runs)
    check_output(output, command="report")
    scored_on = f"{arguments.data}, {arguments.split}" if arguments.data else None
    findings: list[Findings | None] = []
    for each in runs:
        if scored_on:
            model = load(each.path, trusted_modules=options.read_trust(arguments))
            result = model.evaluate(options.read_data(arguments), arguments.split)
            findings.append(Findings.of(result, Thumbnails(model.description.inputs), scored_on))
        else:
            findings.append(Findings.read(each.findings_file) if each.findings_file.exists() else None)
    page = render(runs, findings, scored_on=scored_on)
    write_output(output, page.encode(errors="replace"), command="report")
    print(f"Wrote {output}.")
