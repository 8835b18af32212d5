"""Learning-rate schedules. Each holds for a run of any length."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from vidjax.errors import UserError

# Takes the peak rate, the number of steps and the steps in an epoch.
type ScheduleMaker = Callable[[float, int, float], optax.Schedule]


def cosine(
    *,
    warmup_epochs: float = 2.5,
    max_warmup_share: float = 0.25,
    final_share: float = 0.0,
    from_start: bool = False,
) -> ScheduleMaker:
    """A linear rise from 0, then half a cosine down to `final_share` of the peak.

    The warm-up is cut to `max_warmup_share` of the run, so that a short run still reaches its peak.
    With `from_start`, as in CVRL, the cosine counts from step 0 and the warm-up rises to meet it.
    """

    def make(peak: float, num_steps: int, steps_per_epoch: float) -> optax.Schedule:
        warmup = _warmup_steps(warmup_epochs * steps_per_epoch, max_warmup_share, num_steps)
        skipped = warmup if from_start else 0
        decay = optax.cosine_decay_schedule(peak, num_steps - warmup + skipped, final_share)
        return _warm_up(warmup, lambda step: decay(step + skipped))

    return make


def polynomial(
    *, power: float = 0.9, warmup_epochs: float = 0.0, max_warmup_share: float = 0.25
) -> ScheduleMaker:
    """The same warm-up; then the fraction of the run that is left, to this power."""

    def make(peak: float, num_steps: int, steps_per_epoch: float) -> optax.Schedule:
        warmup = _warmup_steps(warmup_epochs * steps_per_epoch, max_warmup_share, num_steps)
        return _warm_up(warmup, optax.polynomial_schedule(peak, 0.0, power, num_steps - warmup))

    return make


def step_decay(
    *,
    warmup_epochs: float = 2.5,
    max_warmup_share: float = 0.25,
    milestones: tuple[float, ...] = (0.5, 0.75),
    factor: float = 0.1,
) -> ScheduleMaker:
    """The same warm-up; then the rate is multiplied by `factor` at each of these fractions of the run."""
    if not all(0 < milestone <= 1 for milestone in milestones):
        raise UserError(
            f"schedule.milestones are fractions of the run, above 0 and at most 1, not {milestones}."
        )

    def make(peak: float, num_steps: int, steps_per_epoch: float) -> optax.Schedule:
        warmup = _warmup_steps(warmup_epochs * steps_per_epoch, max_warmup_share, num_steps)
        boundaries = jnp.array(milestones) * num_steps
        return _warm_up(warmup, lambda step: peak * factor ** jnp.sum(step + warmup >= boundaries))

    return make


def _warmup_steps(wanted: float, max_fraction: float, num_steps: int) -> int:
    if wanted < 0 or not 0 <= max_fraction < 1:
        raise UserError(
            "schedule.warmup_epochs cannot be negative, and max_warmup_share must be from 0 to below 1."
        )
    return min(round(wanted), int(max_fraction * num_steps))


def _warm_up(warmup: int, then: optax.Schedule) -> optax.Schedule:
    def schedule(step: jax.typing.ArrayLike) -> jax.typing.ArrayLike:
        ramp = jnp.minimum(step / warmup, 1) if warmup else 1
        return then(jnp.maximum(step - warmup, 0)) * ramp

    return schedule
