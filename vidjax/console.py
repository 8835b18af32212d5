"""Messages and progress bars. They go to stderr, which leaves stdout for results."""

import logging

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# File and class names are the user's text, never markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(record.getMessage(), style="yellow" if record.levelno >= logging.WARNING else None)


def show_messages() -> None:
    """Prints what vidjax logs, above any progress bar."""
    logger = logging.getLogger("vidjax")
    logger.handlers = [_Handler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)


def progress_bar() -> Progress:
    """Shown on a terminal only. A task's `status` field stands between its count and the time left."""
    return Progress(
        TextColumn("{task.description}"),
        BarColumn(bar_width=None),
        MofNCompleteColumn(),
        TextColumn("{task.fields[status]}"),
        TimeRemainingColumn(),
        console=console,
        disable=not console.is_terminal,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=300,
    )
