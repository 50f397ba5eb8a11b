"""Where a field's stored points lie in its map."""

from collections.abc import Iterable, Iterator

import numpy as np

from semwire.wire.messages import AddPoints, FieldWrite, Registration


def placed_points(
    writes: Iterable[FieldWrite], registration: Registration, shape: tuple[int, ...]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The rows, columns and data of the points that lie in the image. `writes` are all of a field's, in order."""
    time = 0
    for write in writes:
        if isinstance(write, AddPoints):
            yx = registration.place(np.floor(write.yx + 0.5), time + np.arange(len(write.yx)))
            time += len(yx)
            is_inside = ((yx >= 0) & (yx < shape)).all(axis=1)
            yield yx[is_inside, 0], yx[is_inside, 1], write.data[is_inside]
