"""Finds a model inside a training checkpoint by its tensors, whatever it is wrapped in."""

import logging
import re

import numpy as np

from vidjax.converting.containers import Container, Tensors
from vidjax.converting.ledger import Ledger
from vidjax.errors import UserError, listing

logger = logging.getLogger(__name__)

# torch.compile, FSDP and activation checkpointing can wrap any single layer, so these stand inside names.
_LAYER_WRAPPER = re.compile(r"(?<![^./])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
# A JAX optimiser keeps its moments in trees with the model's own names.
_OPTIMISER = re.compile(r"(^|/)(opt_state|optimizer_states?|param_states|(opt|optimizer)(?!/target))/")
_AVERAGED = re.compile(r"(?<![a-z])(ema|teacher)(?![a-z])", re.IGNORECASE)


def find_weight_sets(container: Container, anchor: str) -> dict[str, Tensors]:
    """Each copy of a model that has the `anchor` tensor, by its prefix. Their names are without it."""
    tensors = _without_layer_wrappers(container)
    pattern = re.compile(rf"((?:.*?[./])??)(?:{anchor})")
    prefixes = {match[1] for name in tensors if (match := pattern.fullmatch(name))}
    sets: dict[str, Tensors] = {prefix: {} for prefix in sorted(prefixes)}
    for name, array in tensors.items():
        # One set can lie inside another, as "ema." does in a file whose model has no prefix.
        prefix = max((prefix for prefix in prefixes if name.startswith(prefix)), key=len, default=None)
        if prefix is not None:
            sets[prefix][name.removeprefix(prefix)] = array
    return {prefix: weights for prefix, weights in sets.items() if not _OPTIMISER.search(prefix)}


def unwrap(container: Container, sets: dict[str, Tensors], choice: str | None) -> Ledger:
    """A ledger of the chosen set, with the rest of the file accounted for as dropped."""
    prefix = _choose(container.name, sets, choice)
    ledger = Ledger(container.name, sets[prefix])
    owners = {other + name: other for other, weights in sets.items() for name in weights}
    for name in _without_layer_wrappers(container):
        owner = owners.get(name)
        if owner is None:
            ledger.dropped[name] = f"outside the model, which is under {_label(prefix)}"
        elif owner != prefix:
            ledger.dropped[name] = f"another set of weights, {_label(owner)}"
    for name, array in sets[prefix].items():
        if array.ndim == 0 and np.issubdtype(array.dtype, np.integer):
            ledger.drop(re.escape(name), "a count of training steps")

    dictionary = prefix[: prefix.rfind("/") + 1]
    if beside := [
        name
        for name in ledger.dropped
        if name not in owners and re.fullmatch(rf"{re.escape(dictionary)}[^/]*\.weight", name)
    ]:
        logger.warning(
            f"{container.name} has layers beside {_label(prefix)}, which are left out because the file does "
            f"not say how they are connected: {listing(beside, 3)}."
        )
    return ledger


def _without_layer_wrappers(container: Container) -> Tensors:
    return {_LAYER_WRAPPER.sub("", name): array for name, array in container.tensors.items()}


def _label(prefix: str) -> str:
    return prefix.rstrip("./") or "top"


def _choose(source: str, sets: dict[str, Tensors], choice: str | None) -> str:
    labels = {_label(prefix): prefix for prefix in sets}
    names = listing(labels, 20)
    if choice is not None:
        if choice in labels:
            return labels[choice]
        # One word of a long name will do, such as "teacher" for "teacher/module.backbone".
        matching = [prefix for label, prefix in labels.items() if choice in re.split(r"[./]", label)]
        if len(matching) != 1:
            raise UserError(f"{choice!r} does not name one set of weights in {source}. It has: {names}.")
        return matching[0]

    first, *others = sets
    if all(_are_equal(sets[first], sets[other]) for other in others):
        return first
    found = f"{source} holds {len(sets)} sets of weights: {names}."
    how = "--config.init.checkpoint=NAME, or checkpoint=NAME in Python"
    averaged = [prefix for prefix in sets if _AVERAGED.search(prefix)]
    if len(averaged) != 1:
        raise UserError(f"{found} Choose one with {how}.")
    logger.warning(f"{found} Taking the moving average, {_label(averaged[0])}. Choose another with {how}.")
    return averaged[0]


def _are_equal(first: Tensors, second: Tensors) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)
