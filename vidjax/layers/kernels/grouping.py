"""Splits work into equal groups that fit in a CPU's cache."""


def largest_divisor(number: int, *, at_most: int) -> int:
    """The largest group size that divides `number` and is within the limit, or else 1."""
    return max((size for size in range(1, min(number, at_most) + 1) if number % size == 0), default=1)
