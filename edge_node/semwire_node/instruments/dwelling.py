"""Any specimen as a detector whose dwell can be chosen."""

import numpy as np

from semwire.errors import InputError
from semwire.wire.messages import MAX_DWELL_S
from semwire_node.arrays import kernel
from semwire_node.instruments.specimen import Specimen

# Dwells cross the wire as float32.
_ROUNDING = 1e-4


class Dwelling:
    """A specimen's counts at a pixel are one full dwell. A shorter one draws from them, without replacement.

    Each photon has its own time of arrival within the full dwell, and a visit goes on where the last one ended.
    """

    def __init__(self, specimen: Specimen, seed: int, full_dwell_s: float = MAX_DWELL_S) -> None:
        if specimen.kind != "counts":
            raise InputError("bad_value", f"{specimen.name} holds values, not counts, so it has no dwell to vary")
        self._specimen = specimen
        self._rng = np.random.default_rng(seed)
        self._salt = self._rng.integers(1 << 62)
        self._full_dwell_s = full_dwell_s
        self._used = np.zeros(specimen.shape, np.float32)

    def __call__(self, yx: np.ndarray, dwell_s: np.ndarray) -> np.ndarray:
        shares = np.broadcast_to(dwell_s, len(yx)) / float(self._full_dwell_s)
        if (self._used[yx[:, 0], yx[:, 1]] + shares).max(initial=0) > 1 + _ROUNDING:
            raise InputError(
                "bad_value", f"a pixel of {self._specimen.name} holds only {self._full_dwell_s:g} s; lower max_dwell_s"
            )
        counts = np.array(self._specimen.measure(yx, self._rng), np.uint32, order="C")
        _keep_arrivals(counts, yx.astype(np.int64), shares.astype(float), self._used, np.uint64(self._salt))
        return counts.astype(np.min_scalar_type(counts.max(initial=0)))


@kernel
def _keep_arrivals(counts: np.ndarray, yx: np.ndarray, shares: np.ndarray, used: np.ndarray, salt: np.uint64) -> None:
    for n in range(len(counts)):
        y, x = yx[n]
        start = used[y, x]
        used[y, x] = start + shares[n] if start + shares[n] < 1 - _ROUNDING else 1
        end = used[y, x]
        photon = salt + (np.uint64(y * used.shape[1] + x) << np.uint64(32))
        for channel in range(counts.shape[1]):
            kept = 0
            for _ in range(counts[n, channel]):
                photon += np.uint64(1)
                bits = photon * np.uint64(0x9E3779B97F4A7C15)
                bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
                bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
                kept += start <= (bits >> np.uint64(40)) / (1 << 24) < end
            counts[n, channel] = kept
