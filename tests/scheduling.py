"""Which tests get XLA's full optimisation, and which files start first."""

import fnmatch

# Tests compile with `tests.compilation.FAST_OPTIONS`, except these and any marked `optimised` or `compiler`.
OPTIMISED = (
    # Values from the authors' code and from other libraries must come out of the programs that users get.
    "test_vivit_reference.py::*",
    "test_cvrl_model.py::*match_the_official*",
    "test_morphmlp.py::*match_the_official*",
    "test_perceiver_references.py::*",
    "test_vivit_image_vits.py::*released*",
    "test_video_checkpoints.py::*",
    # So must the numbers of stored runs, and a run that is killed and resumed bit for bit.
    "test_stored_formats.py::*",
    "test_bucket_runs.py::*",
    # These are about the kernels themselves: their rounding and their memory.
    "test_attention.py::*",
    "test_convolution.py::*",
    "test_precision.py::*",
    "test_cross_attention.py::*",
    # These run for longer than they compile.
    "test_tutorial.py::*",
)

# A worker takes a whole file at a time. If a long one came last, the other core would wait for it.
LONGEST_FIRST = (
    "test_manual.py",
    "test_every_config.py",
    "test_topologies.py",
    "test_survival.py",
    "test_tutorial.py",
    "test_cvrl_training.py",
    "test_plan_compile.py",
    "test_flax_contract.py",
    "test_bucket_runs.py",
    "test_vivit_image_vits.py",
    "test_video_checkpoints.py",
    "test_cross_attention.py",
    "test_perceiver_references.py",
    "test_perceiver.py",
    "test_recipes.py",
    "test_morphmlp.py",
    "test_export.py",
    "test_segmentation.py",
    "test_modalities.py",
    "test_commands.py",
    "test_python_api.py",
    "test_stored_formats.py",
    "test_stop_signals.py",
    "test_train_step.py",
    "test_vivit_converter.py",
    "test_vivit_model.py",
)


def is_optimised(item):
    if item.get_closest_marker("optimised") or item.get_closest_marker("compiler"):
        return True
    name = f"{item.path.name}::{item.name}"
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in OPTIMISED)


def rank(item):
    name = item.path.name
    return LONGEST_FIRST.index(name) if name in LONGEST_FIRST else len(LONGEST_FIRST)
