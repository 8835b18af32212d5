"""The one way from a checkpoint to weights: open, unwrap, recognise, rename, reconcile, resize, account."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from vidjax.converting.family import Family, family_of
from vidjax.converting.naming import under
from vidjax.converting.pretrained import Pretrained
from vidjax.converting.reading import is_own_model, read_foreign, read_own_model
from vidjax.converting.reconciling import Reconciled, for_class_of, reconcile
from vidjax.converting.source import Source
from vidjax.errors import UserError
from vidjax.model.blueprint import Blueprint, Weights
from vidjax.model.calls import Call
from vidjax.storage import PathLike, path_text

logger = logging.getLogger(__name__)


def start_from(
    *,
    backbone: Call,
    for_training: bool,
    source: str | None = None,
    checkpoint: str | int | None = None,
    trusted_modules: Collection[str] = (),
) -> Pretrained:
    """A config's `init` for any backbone. A family's `convert` is this, with the family's own options.

    Args:
        backbone: what the config asks for.
        for_training: allows changes after which the weights are only a start, such as another pooling.
        source: a file, a folder or a Hub name: one of our runs or saved models, or another project's weights.
        checkpoint: of a run, "last", "best" or a step. Of a file with several sets of weights, one's name.
        trusted_modules: those from which a run's own classes may be imported.
    """
    return fit(
        source, backbone, None, for_training=for_training, checkpoint=checkpoint, trusted=trusted_modules
    )


def fit(
    name: str | None,
    wanted: Call,
    family: Family | None,
    *,
    for_training: bool,
    checkpoint: str | int | None,
    trusted: Collection[str],
    base: type = object,
) -> Pretrained:
    """Fits a checkpoint to a backbone. See `start_from`.

    Args:
        family: carries a converter's options. A backbone of another family gets that family's defaults.
        base: a run whose backbone is not of this class is refused.
    """
    if not name:
        raise UserError(
            "This config starts from a checkpoint: give --config.init.source=PATH, or --config.init=None to "
            "train from scratch."
        )
    asked_class = wanted.factory
    if is_own_model(name):
        # The caller has imported the backbone's class already, so its module is trusted.
        source = read_own_model(name, checkpoint, (*trusted, wanted.factory.__module__))
        wanted = for_class_of(source, wanted, base)
        family = _serving(wanted, family)
    else:
        family = _serving(wanted, family)
        source = read_foreign(name, family, checkpoint)

    family.infer(source, wanted)
    shape = wanted.arguments.get("input_shape")
    if shape is not None and not wanted.is_chosen("input_shape"):
        # It follows from a config's inputs, which `Pretrained.describe` brings into line.
        wanted = wanted.with_arguments(input_shape=family.fit_input_shape(source, shape))
    reconciled = reconcile(source, wanted, family, for_training=for_training)
    backbone = reconciled.backbone
    if backbone.factory is not asked_class:
        reconciled.overruled.insert(0, f"a {backbone.factory.__name__} in place of a {asked_class.__name__}")
    elif source.description and (held := source.description.backbone_call.factory) is not asked_class:
        reconciled.obeyed.insert(0, f"a {asked_class.__name__} in place of a {held.__name__}")

    blueprint = Blueprint(lambda rngs: backbone.build(rngs=rngs))
    shapes = under("backbone", blueprint.shapes)
    shapes_before = {name: array.shape for name, array in source.weights.items()}
    family.resize(source, backbone, shapes, for_training=for_training)
    resized = {
        name: f"{shapes_before[name]} to {array.shape}"
        for name, array in source.weights.items()
        if shapes_before.get(name, array.shape) != array.shape
    }

    _check_places(source, blueprint, reconciled)
    _declare_new(source, shapes)
    _announce(source, reconciled)
    return Pretrained(source, backbone, source.weights, resized)


def load_module(
    source: PathLike,
    backbone: type,
    arguments: Mapping[str, Any],
    family: Family,
    *,
    num_classes: int | None,
    checkpoint: str | int | None,
    trusted: Collection[str],
) -> Any:
    """What each `from_pretrained` does. An argument that is None is left to the checkpoint."""
    chosen = {name: value for name, value in arguments.items() if value is not None}
    # The class is not marked as chosen, so that a run of a subclass comes back as that subclass.
    wanted = Call(backbone, chosen, frozenset(chosen), frozenset(chosen))
    pretrained = fit(
        path_text(source),
        wanted,
        family,
        for_training=num_classes is not None,
        checkpoint=checkpoint,
        trusted=trusted,
        base=backbone,
    )
    return pretrained.to_module(num_classes)


def _serving(wanted: Call, family: Family | None) -> Family:
    kind = family_of(wanted.factory)
    return family if family is not None and isinstance(family, kind) and kind is not Family else kind()


def _check_places(source: Source, blueprint: Blueprint, reconciled: Reconciled) -> None:
    weights = {
        name.removeprefix("backbone/"): array
        for name, array in source.weights.items()
        if name.startswith("backbone/")
    }
    try:
        blueprint.check(weights, whole=False)
    except UserError as error:
        cause = f" The config sets {', '.join(reconciled.obeyed)}." if reconciled.obeyed else ""
        raise UserError(f"The checkpoint {source.name} does not fit the model: {error}{cause}") from error


def _declare_new(source: Source, shapes: Weights) -> None:
    """Lists what the model has beyond the checkpoint, such as the further weights of a user's part."""
    for name in shapes:
        if name in source.weights or name.startswith(tuple(source.new)):
            continue
        # Name the largest part that is new as a whole.
        part = name
        while parent := part.rpartition("/")[0]:
            if any(held.startswith(f"{parent}/") for held in source.weights):
                break
            part = parent
        if part not in source.new:
            source.new[part] = "the checkpoint has none"


def _announce(source: Source, reconciled: Reconciled) -> None:
    if reconciled.overruled:
        logger.warning(f"{source.name} gives the architecture: {', '.join(reconciled.overruled)}.")
    if reconciled.obeyed:
        logger.warning(f"As set, the model differs from {source.name}: {', '.join(reconciled.obeyed)}.")
    shape = reconciled.backbone.arguments.get("input_shape")
    if source.trained_shape is not None and shape != source.trained_shape:
        logger.warning(
            f"{source.name} was trained on inputs of shape {source.trained_shape}, and this model "
            f"takes {shape}."
        )
