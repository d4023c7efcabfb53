"""Finds a learning rate by short trials."""

from collections.abc import Callable
from functools import cache

_FACTOR = 3  # between one rate that is tried and the next
_MAX_RUNGS = 40


def search_rate(loss_after: Callable[[float], float], guess: float) -> float:
    """Return half of the rate whose trial ends lowest, because a short trial favours rates too high for a long run."""
    loss_at = cache(lambda rung: loss_after(guess * _FACTOR**rung))
    rung, unmoved = 0, loss_after(0.0)
    while rung > -_MAX_RUNGS and not loss_at(rung) <= 1.001 * unmoved:  # first find a rate that does no harm
        rung -= 1
    # Then climb while that helps. Go down only for a real gain, or a good start would lead to a rate of next to 0.
    for way, share in ((1, 1.001), (-1, 0.99)):
        while abs(rung) < _MAX_RUNGS and loss_at(rung + way) < min(loss_at(rung) * (1 - 1e-12), share * unmoved):
            rung += way
    return float(guess * _FACTOR**rung / 2)
