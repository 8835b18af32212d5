"""95% confidence intervals of a split's scores. They take its examples to be independent."""

import math
import statistics
from collections.abc import Callable

import numpy as np

_QUANTILE = 0.975
_NUM_GROUPS = 20
_MIN_EXAMPLES = 5


def wilson_interval(fraction: float, count: int) -> list[float]:
    """The 95% interval of a fraction of `count` independent trials. It is sound at 0 and 1 too."""
    z_squared = statistics.NormalDist().inv_cdf(_QUANTILE) ** 2
    centre = (count * fraction + z_squared / 2) / (count + z_squared)
    radius = math.sqrt(z_squared * (count * fraction * (1 - fraction) + z_squared / 4)) / (count + z_squared)
    # Rounding must not leave the fraction outside its own interval.
    return [max(0.0, min(fraction, centre - radius)), min(1.0, max(fraction, centre + radius))]


def jackknife_interval(metric: Callable[[np.ndarray], float], rows: np.ndarray) -> list[float] | None:
    """The 95% interval of `metric(rows)`, from how it moves as each of 20 random groups of rows is left out.

    That takes 21 evaluations, where a bootstrap takes hundreds. None if the rows are too few to tell, or if
    the metric does not move, as with a perfect score.
    """
    from scipy.special import stdtrit

    if len(rows) < _MIN_EXAMPLES:
        return None
    num_groups = min(len(rows), _NUM_GROUPS)
    groups = np.random.default_rng(0).permutation(len(rows)) % num_groups
    values = np.array([metric(rows[groups != group]) for group in range(num_groups)])
    if not np.ptp(values):
        return None
    standard_error = math.sqrt((num_groups - 1) * values.var())
    radius = float(stdtrit(num_groups - 1, _QUANTILE)) * standard_error  # Student's t.
    value = metric(rows)
    return [value - radius, value + radius]
