"""Choosing the few terms of a linear fit that earn their place."""

from typing import NamedTuple

import numpy as np

_MOST_STEPS = 60
_RIDGE = 1e-9


class Solution(NamedTuple):
    chosen: np.ndarray
    amounts: np.ndarray
    """0 for terms that are not chosen."""
    errors: np.ndarray
    """Of each amount, if its term were among the chosen."""
    cost: float
    """The charges, less what the chosen terms take off the chi-square."""


def choose_terms(gram: np.ndarray, projections: np.ndarray, charges: np.ndarray, start: np.ndarray) -> Solution:
    """Add, drop and swap terms, all with positive amounts, for as long as that lowers the chi-square plus charges."""
    count = len(charges)
    norms = np.sqrt(np.maximum(np.diag(gram), 1e-30))
    # Sweeping a term in or out keeps this table at the fit of the chosen ones.
    table = np.zeros((count + 1, count + 1))
    table[:count, :count] = gram / norms / norms[:, None] + _RIDGE * np.eye(count)
    table[count, :count] = table[:count, count] = projections / norms
    is_chosen = np.zeros(count, bool)
    moves = list(start)
    for _ in range(_MOST_STEPS):
        for term in moves:
            _sweep(table, term, is_chosen[term])
            is_chosen[term] ^= True
        moves = _best_moves(table, is_chosen, charges)
        if not moves:
            break
    diagonal = np.abs(np.diag(table)[:count]) + _RIDGE
    errors = np.where(is_chosen, np.sqrt(diagonal), 1 / np.sqrt(diagonal)) / norms
    amounts = np.where(is_chosen, np.maximum(table[:count, count], 0) / norms, 0)
    return Solution(np.flatnonzero(is_chosen), amounts, errors, table[count, count] + charges[is_chosen].sum())


def _sweep(table: np.ndarray, term: int, is_leaving: bool) -> None:
    pivot = table[term, term]
    column = table[:, term].copy()
    table -= np.outer(column, column / pivot)
    table[:, term] = table[term] = column / (-pivot if is_leaving else pivot)
    table[term, term] = -1 / pivot


def _best_moves(table: np.ndarray, is_chosen: np.ndarray, charges: np.ndarray) -> list[int]:
    chosen = np.flatnonzero(is_chosen)
    pull = table[:-1, -1]
    diagonal = np.abs(np.diag(table)[:-1]) + _RIDGE
    gains = pull**2 / diagonal
    if len(chosen):
        dropping = np.where(pull[chosen] < 0, np.inf, charges[chosen] - gains[chosen])
        if dropping.max() > 0:
            return [chosen[dropping.argmax()]]
    adding = np.where(is_chosen | (pull <= 0), 0, gains - charges)
    if adding.max() > 0:
        return [int(adding.argmax())]
    if not len(chosen):
        return []
    links = table[chosen, :-1]
    pull_after = pull + links * (pull[chosen] / diagonal[chosen])[:, None]
    gains_after = pull_after**2 / (diagonal + links**2 / diagonal[chosen, None])
    swapping = np.where(is_chosen | (pull_after <= 0), 0, gains_after - charges + dropping[:, None])
    leaving, entering = np.unravel_index(swapping.argmax(), swapping.shape)
    return [chosen[leaving], int(entering)] if swapping.max() > 0.1 else []
