"""Whether a run has stopped early. It follows from the validation scores alone, so it needs no state."""

from collections.abc import Mapping

from flax.training.early_stopping import EarlyStopping


def is_out_of_patience(scores: Mapping[int, float], step: int, patience: int | None) -> bool:
    """Whether `step` was validated, as the last of `patience` validations in a row without a new best."""
    if patience is None or step not in scores:
        return False
    tracker = EarlyStopping()
    for validated_step in sorted(scores):
        if validated_step <= step:
            tracker = tracker.update(-scores[validated_step])  # Flax takes lower for better.
    return tracker.patience_count >= patience
