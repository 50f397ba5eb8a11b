"""Sharing beam time among fields that are seen one at a time, for the stage goes over a block only once."""

import math

from semwire.wire.messages import Suggestions

# Of an even share: what every field gets before it is judged, and the most that it gets for a usual need.
_OPENING = 0.08
_MOST = 2.5
# A pixel's need is 1 if it is solid, in a map that expects this share of such pixels to be wrong.
_USUAL_DOUBT = 0.08
_RESIN_NEED = 0.02
# The fields to come are taken to be like those so far, and like this many more with that need.
_PRIOR_FIELDS = 1.5
_PRIOR_NEED = 0.8


class BlockBudget:
    def __init__(self, beam_s: float, pixels: int) -> None:
        """For fields that have this many pixels in all."""
        self.left_s = beam_s
        self._pixels_left = pixels
        self._need_seen = 0.0
        self._pixels_seen = 0

    def even_share_s(self, pixels: int) -> float:
        return max(self.left_s, 0) * pixels / self._pixels_left

    def allowance_s(self, pixels: int, answer: Suggestions | None) -> float:
        """For the present field, by what the worker last said of it."""
        even_s = self.even_share_s(pixels)
        if answer is None:
            return even_s
        need = _need(pixels, answer)
        prior_pixels = _PRIOR_FIELDS * pixels
        usual = (self._need_seen + need + _PRIOR_NEED * prior_pixels) / (self._pixels_seen + pixels + prior_pixels)
        share_s = self.left_s * need / (need + usual * (self._pixels_left - pixels))
        return max(min(share_s, _MOST * even_s * need / (usual * pixels)), _OPENING * even_s)

    def close(self, pixels: int, spent_s: float, answer: Suggestions | None) -> None:
        self.left_s -= spent_s
        self._pixels_left -= pixels
        if answer:
            self._need_seen += _need(pixels, answer)
            self._pixels_seen += pixels


def _need(pixels: int, answer: Suggestions) -> float:
    doubt = answer.doubt_px / max(answer.solid_px, 1)
    return answer.solid_px * min(max(math.sqrt(doubt / _USUAL_DOUBT), 0.5), 1.5) + _RESIN_NEED * pixels
