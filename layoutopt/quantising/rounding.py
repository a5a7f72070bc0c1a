"""Rounds weights so that the layer's result changes least."""

import numpy as np

from layoutopt.graph.model import Array

_DAMPING, _BLOCK = 0.02, 64
_SHARES = np.linspace(1, 0.5, 11)


def largest_code(bits: int) -> int:
    """With 16 bits, kernels keep the last byte's worth free."""
    return {4: 7, 8: 127, 16: 32639}[bits]


def scales_for(rows: Array, bits: int, weights: Array | None) -> Array:
    """One for each row. With four bits it pays to cut off the largest. `weights` say how much each column counts."""
    widest = np.maximum(np.abs(rows).max(1, initial=0), 1e-12) / largest_code(bits)
    if bits > 4:
        return np.asarray(widest)
    errors = [(nearest(rows, widest * share, bits) * (widest * share)[:, None] - rows) ** 2 for share in _SHARES]
    totals = [error.sum(1) if weights is None else error @ weights for error in errors]
    return np.asarray(widest * _SHARES[np.argmin(totals, 0)], np.float32)


def nearest(rows: Array, scales: Array, bits: int) -> Array:
    return np.asarray(np.rint(rows / scales[:, None]).clip(-largest_code(bits) - (bits == 4), largest_code(bits)))


def compensated(rows: Array, scales: Array, bits: int, products: Array) -> Array:
    """GPTQ (Frantar et al., 2022): the columns not yet rounded make up for each one's error, the busiest first."""
    order = np.argsort(-products.diagonal(), kind="stable")
    damped = products[np.ix_(order, order)].astype(np.float64)
    damped[np.diag_indices_from(damped)] += _DAMPING * damped.diagonal().mean() + 1e-30
    spread = np.linalg.cholesky(np.linalg.inv(damped / damped[0, 0])).T
    spread = (spread / spread.diagonal()[:, None]).astype(np.float32)
    columns, least, most = (
        (rows / scales[:, None]).T[order].copy(),
        -largest_code(bits) - (bits == 4),
        largest_code(bits),
    )
    for start in range(0, len(order), _BLOCK):
        end = min(start + _BLOCK, len(order))
        errors = np.empty_like(columns[start:end])
        for at in range(start, end):
            exact = columns[at] - spread[start:at, at] @ errors[: at - start]
            columns[at] = np.rint(exact).clip(least, most)
            errors[at - start] = exact - columns[at]
        columns[end:] -= spread[start:end, end:].T @ errors
    return np.asarray(columns[np.argsort(order)].T)
