"""Finds the commands and snippets in the manual and in the configs' docstrings."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from vidjax.config import read_config_file

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
_BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?```(\w*)\n((?s:.*?))^```", re.MULTILINE)


class Block(NamedTuple):
    language: str
    code: str


def blocks_to_run(page):
    """The page's fenced blocks, less those that follow a comment which says why they cannot run."""
    text = page.read_text()
    found = _BLOCK.findall(text)
    assert 2 * len(found) == text.count("```"), f"{page} has an indented or unclosed block"
    return [Block(language, code) for excuse, language, code in found if not excuse]


def commands_in(code):
    """Each command's words, as a shell would split them."""
    lines = code.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def docstring_of(config):
    return read_config_file(config)["__doc__"]


def commands_of(config):
    """Those that a config's docstring shows, as its indented lines."""
    lines = [line for line in docstring_of(config).splitlines() if line.startswith("    ")]
    return commands_in("\n".join(lines))
