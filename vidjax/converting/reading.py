"""Opens any source, and returns its weights under our names."""

from collections.abc import Collection

from vidjax.checkpoints.saved_model import RECORD_FILE, is_vidjax_model, read_model
from vidjax.converting.containers import read_container
from vidjax.converting.family import Family
from vidjax.converting.ledger import Ledger
from vidjax.converting.source import Source
from vidjax.converting.unwrapping import find_weight_sets, unwrap
from vidjax.data.inputs.pixels import Pixels
from vidjax.errors import UserError
from vidjax.storage import as_path
from vidjax.storage.hub import Repository


def is_own_model(name: str) -> bool:
    """Whether this is a run, or a saved model's folder or Hub name."""
    path = as_path(name)
    if path.exists():
        return is_vidjax_model(path)
    repository = Repository(name)
    return repository.is_plausible and repository.fetch(RECORD_FILE) is not None


def read_own_model(name: str, checkpoint: str | int | None, trusted: Collection[str]) -> Source:
    path = as_path(name)
    description, weights = read_model(path, "last" if checkpoint is None else checkpoint, trusted)
    inputs = description.inputs
    source = Source(
        str(path),
        dict(weights),
        {**description.backbone_call.with_defaults().arguments, "input_shape": inputs.shape},
        is_image=inputs.kind == "image",
        trained_shape=inputs.shape,
        class_names=description.class_names or None,
        task=description.task_call,
        description=description,
    )
    if isinstance(inputs, Pixels):
        source.mean = inputs.mean or source.mean
        source.std = inputs.std or source.std
    return source


def read_foreign(name: str, family: Family, checkpoint: str | int | None) -> Source:
    """Another project's checkpoint, in the first of the family's layouts that recognises it."""
    container = read_container(name)
    for layout in family.layouts:
        sets = find_weight_sets(container, layout.anchor)
        sets = {
            prefix: tensors
            for prefix, tensors in sets.items()
            if layout.accepts(Ledger(container.name, tensors), container)
        }
        if not sets:
            continue
        ledger = unwrap(container, sets, None if checkpoint is None else str(checkpoint))
        try:
            source = layout.read(ledger, container)
        except UserError:
            raise
        except ValueError as error:  # From NumPy, when tensors that belong together differ in shape.
            raise UserError(
                f"The tensors of the checkpoint {container.name} do not fit together: {error}."
            ) from error
        ledger.close()
        source.dropped |= ledger.dropped
        return source
    raise family.unrecognised(container)
