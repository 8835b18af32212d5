"""A MkDocs hook that writes the reference of the shipped configs from their files."""

import inspect
import itertools
import textwrap
from typing import Any

from ml_collections import ConfigDict

from vidjax.config import flatten, load_config, read_config_file, shipped_configs, to_call

MARKER = "<!-- generated: configs -->"


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace(MARKER, reference()) if MARKER in markdown else markdown


def reference() -> str:
    sections = []
    for family, names in itertools.groupby(shipped_configs(), lambda name: name.partition("/")[0]):
        sections.append(f"## {family}")
        sections += map(_section, names)
    return "\n\n".join(sections)


def _section(name: str) -> str:
    file = read_config_file(name)
    parts = [f"### {name}", file["__doc__"]]
    if variants := file.get("VARIANTS"):
        rows = ["| Variant | Sets |", "|---|---|"]
        for variant, overrides in variants.items():
            changes = ", ".join(f"`{field}={_as_code(value)}`" for field, value in overrides.items())
            rows.append(f"| `{variant}` | {changes} |")
        parts.append(_folded(f"Variants ({len(variants)})", rows))
    if sweeps := file.get("SWEEPS"):
        rows = ["| Sweep | Runs |", "|---|---|"]
        for sweep, runs in sweeps.items():
            listed = "; ".join(f"`{run}`" if run else "the config as it is" for run in runs)
            rows.append(f"| `{sweep}` | {listed} |")
        parts.append(_folded(f"Sweeps ({len(sweeps)})", rows))
    fields = flatten(to_call(load_config(name)))
    lines = [f"{field} = {value!r}" for field, value in sorted(fields.items())]
    parts.append(_folded(f"Fields ({len(fields)})", ["```text", *lines, "```"]))
    return "\n\n".join(parts)


def _as_code(value: object) -> str:
    """A part is its class, with the arguments that differ from its defaults."""
    if inspect.isclass(value):
        return value.__name__
    if not isinstance(value, ConfigDict):
        return repr(value)
    changed = flatten(to_call(value), changed_only=True)
    arguments = ", ".join(f"{field}={setting!r}" for field, setting in changed.items() if field != "factory")
    return f"{value.factory.__name__}({arguments})"


def _folded(title: str, lines: list[str]) -> str:
    return f'??? abstract "{title}"\n\n' + textwrap.indent("\n".join(lines), "    ")
