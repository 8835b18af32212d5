"""The commands in the configs' docstrings are accepted. test_manual.py runs those meant for a laptop."""

import pytest

from tests.manual import TUTORIAL, blocks_to_run, commands_in, commands_of
from vidjax.cli import _COMMANDS, make_parser
from vidjax.cli.options import read_data, split_overrides
from vidjax.config import load_config, shipped_configs, split_name
from vidjax.training.experiment import Experiment
from vidjax.workflows.sweeps import sweep_runs


@pytest.mark.parametrize("name", shipped_configs())
def test_the_docstrings_commands_parse_and_their_configs_load(name):
    trained = []
    for program, *words in commands_of(name):
        if program == "python":
            continue  # Only the demo has one: see below.
        assert program == "vidjax"
        rest, overrides = split_overrides(words)
        arguments = make_parser().parse_args(rest)
        if words[0] != "train":
            continue
        experiment = Experiment.from_config(load_config(arguments.config, overrides))
        assert experiment.init is None or experiment.init.arguments["source"], "it needs an init.source"
        if arguments.sweep:
            assert sweep_runs(arguments.config, arguments.sweep, overrides, read_data(arguments))
        trained.append(split_name(arguments.config)[0])
    assert name in trained


def test_the_demos_commands_are_the_tutorials_which_are_run():
    blocks = [code for language, code in blocks_to_run(TUTORIAL) if language == "sh"]
    generate, train = commands_of("vivit/demo")
    assert generate in commands_in("".join(blocks))
    assert train in commands_in("".join(blocks))


@pytest.mark.parametrize("module", _COMMANDS, ids=lambda module: module.__name__)
def test_the_examples_in_a_commands_help_parse(module):
    examples = commands_in("\n".join(line for line in module.__doc__.splitlines() if line.startswith("    ")))
    assert examples
    for program, *words in examples:
        assert program == "vidjax"
        assert make_parser().parse_args(split_overrides(words)[0]).run is module.run
