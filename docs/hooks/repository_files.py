"""A MkDocs hook that shows files from outside docs/: CONTRIBUTING.md, the README's limits, the notebook."""

import re
from pathlib import Path
from typing import Any

import nbformat
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
NOTEBOOK = ROOT / "notebooks" / "python_api.ipynb"
# The pages link to these files as they lie in the repository. In the site they have other places.
PLACES_IN_SITE = {
    "../README.md": "index.md",
    "../CONTRIBUTING.md": "contributing.md",
    f"../notebooks/{NOTEBOOK.name}": NOTEBOOK.name,
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    files.append(File.generated(config, "contributing.md", content=_read_from_root("CONTRIBUTING.md")))
    files.append(File.generated(config, NOTEBOOK.name, abs_src_path=str(NOTEBOOK)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    for marker, write in {
        "<!-- generated: limits -->": _limits,
        "<!-- generated: notebook -->": _cells,
    }.items():
        if marker in markdown:
            markdown = markdown.replace(marker, write())
    for path, place in PLACES_IN_SITE.items():
        markdown = markdown.replace(f"]({path}", f"]({place}")
    return markdown


def _read_from_root(name: str) -> str:
    """The file's text, with its links made relative to docs/."""
    return (ROOT / name).read_text(encoding="utf-8").replace("](docs/", "](")


def _limits() -> str:
    section = re.search(r"^## Limits\n.*?(?=^## |\Z)", _read_from_root("README.md"), re.MULTILINE | re.DOTALL)
    if section is None:
        raise PluginError("README.md has no section '## Limits', which the home page shows.")
    return section[0]


def _cells() -> str:
    """All but the first cell, which holds the notebook's title."""
    cells = nbformat.read(NOTEBOOK, as_version=4).cells[1:]
    return "\n\n".join(
        f"```python\n{cell.source}\n```" if cell.cell_type == "code" else cell.source for cell in cells
    )
