"""The tutorial and the notebook, exactly as written, with the results that they state."""

import ast
import json
import re
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image

from tests.manual import ROOT, TUTORIAL, blocks_to_run, commands_in
from tests.support import table
from vidjax.checkpoints.run import Run


def assert_shows(printed, shown):
    """`...` stands for any text, and one stretch of white space for any other."""
    pieces = [r"\s+".join(map(re.escape, piece.split())) for piece in shown.split("...")]
    assert re.search(".*".join(pieces), printed, re.DOTALL), f"{shown}\nis not in\n{printed}"


@pytest.mark.slow
def test_a_reader_of_the_tutorial_gets_its_results(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = ""
    for language, code in blocks_to_run(TUTORIAL):
        if language == "text":
            assert_shows(printed, code)
            continue
        assert language == "sh"
        printed = ""
        for program, *arguments in commands_in(code):
            if program == "python":
                subprocess.run([sys.executable, *arguments], check=True)
            else:
                assert program == "vidjax"
                output = command(*arguments)
                printed += output.err + output.out

    assert len(list(tmp_path.glob("motion/*/*/*.mp4"))) == 240
    for path in re.findall(r"`(motion/\S+\.mp4)`", TUTORIAL.read_text()):
        assert (tmp_path / path).is_file()
    assert json.loads((tmp_path / "results" / "metrics.json").read_text())["top1"] >= 0.9
    assert len(table(tmp_path / "results")) == 40
    assert Run(tmp_path / "runs" / "one_frame").metrics()[-1]["val_top1"] < 0.5
    report = (tmp_path / "report.html").read_text()
    for word in ("one_frame", "inputs.num_frames", "backbone.tubelet_size"):
        assert word in report
    for written, shown in {"preview.png": "preview.png", "predictions/000_focus.png": "focus.png"}.items():
        assert Image.open(tmp_path / written).size == Image.open(ROOT / "docs" / "images" / shown).size


@pytest.mark.slow
def test_the_notebook_runs_and_its_model_learns(tmp_path, monkeypatch):
    notebook = nbformat.read(ROOT / "notebooks" / "python_api.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "clear the outputs before committing"
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path)

    NotebookClient(notebook, timeout=600).execute()

    outputs = [output for cell in cells for output in cell.outputs]
    displayed = [output.data for output in outputs if output.output_type == "display_data"]
    assert any("image/png" in data for data in displayed)  # The loss curve, among the training's messages.
    top1, scores, focus, shape = (output.data for output in outputs if output.output_type == "execute_result")
    assert float(top1["text/plain"]) >= 0.9
    assert next(iter(ast.literal_eval(scores["text/plain"]))) == "left"
    assert "image/png" in focus
    assert shape["text/plain"] == "(20, 64)"
