"""When a loop has fallen back on a grid for too long. A client must be able to say so while its worker is away."""

from semwire.wire.messages import Concern

_MOST_UNPLANNED = 0.05


def not_adaptive(unplanned: int, points: int) -> tuple[Concern, ...]:
    if unplanned <= _MOST_UNPLANNED * points:
        return ()
    message = (
        f"{unplanned:,} of {points:,} points came from a plain grid, because the worker was slow or away. They count, "
        "but the map is less sharp than that beam time could have made it. Give the worker a core of its own, or let "
        "the loop wait for it with patience_s=None"
    )
    return (Concern("not_adaptive", message),)
