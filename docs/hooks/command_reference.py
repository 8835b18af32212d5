"""A MkDocs hook that writes the reference of the commands from their argparse parsers."""

import argparse
from typing import Any

from vidjax.cli import make_parser

MARKER = "<!-- generated: commands -->"


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace(MARKER, reference()) if MARKER in markdown else markdown


def reference() -> str:
    """A section for each command. A group of flags that several share is written once, at the end."""
    (subparsers,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    sections = []
    shared: dict[str, str] = {}
    for name, parser in subparsers.choices.items():
        own_flags = []
        links = []
        for group in parser._action_groups:
            if group in (parser._positionals, parser._optionals):
                own_flags += group._group_actions
            else:
                title = f"Flags {group.title}"
                shared[title] = _table(group._group_actions)
                links.append(f"[{group.title}](#{title.lower().replace(',', '').replace(' ', '-')})")
        sections += [f"## vidjax {name}", parser.description or "", _table(own_flags)]
        if links:
            sections.append(f"It also takes the flags {'; '.join(links)}.")
    for title, table in shared.items():
        sections += [f"## {title}", table]
    return "\n\n".join(sections)


def _table(actions: list[argparse.Action]) -> str:
    rows = ["| Argument | Meaning |", "|---|---|"]
    for action in actions:
        if action.dest == "help":
            continue
        meaning = (action.help or "") % vars(action)
        if action.required and action.option_strings:
            meaning = f"**required**: {meaning}"
        rows.append(f"| `{_spelling(action)}` | {meaning} |")
    return "\n".join(rows)


def _spelling(action: argparse.Action) -> str:
    """As in `--split SPLIT`, `--draw` or `RUN ...`."""
    words = list(action.option_strings)
    if action.choices:
        words.append("{" + ",".join(action.choices) + "}")
    elif action.nargs != 0:
        words.append(str(action.metavar or action.dest.upper()))
    if action.nargs == "+":
        words.append("...")
    return " ".join(words)
