"""Inference on several estimates at once."""

import numpy as np

from ..core.arrays import Array
from .covariance import Covariance

_DRAWS = 20_000


def simultaneous(
    covariance: Covariance, p_values: Array, level: float, two_sided: bool, seed: int = 0, draws: int = 0
) -> tuple[float, Array]:
    """Return the pointwise level at which intervals cover jointly, and the adjusted p-values.

    The critical value is a quantile of the largest standardised deviation (Montiel Olea and Plagborg-Møller
    2019). Each estimate keeps its own t distribution; only their dependence is taken as normal.
    """
    from scipy import special

    sides, count = 2 if two_sided else 1, len(p_values)
    with np.errstate(divide="ignore"):
        correlation = covariance.scale(1 / np.sqrt(covariance.variances()))
    blocks = correlation.draws(draws or (_DRAWS if count <= 250 else _DRAWS // 4), seed)
    largest = np.sort(np.concatenate([(np.abs(one) if two_sided else one).max(axis=0) for one in blocks]))
    alpha = np.clip(sides * special.ndtr(-np.quantile(largest, level)), (1 - level) / count, 1 - level)
    beyond = len(largest) - largest.searchsorted(-special.ndtri(p_values / sides))
    bound = np.minimum(count * p_values, 1.0)  # Bonferroni's, which is the better figure far in the tail.
    return float(1 - alpha), np.where(beyond < 20, bound, np.clip(beyond / len(largest), p_values, bound))


def joint_test(estimates: Array, matrix: Array, dof: float = np.inf) -> tuple[float, int, float]:
    """Test that all estimates are zero. Return Wald's statistic, its degrees of freedom and the p-value.

    The p-value is Hotelling's, which allows for a covariance estimated on ``dof`` degrees of freedom.
    """
    from scipy import special

    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    kept = values > 1e-10
    rank = int(kept.sum())
    statistic = float(((vectors[:, kept].T @ (estimates / scale)) ** 2 / values[kept]).sum())
    if not rank or not dof - rank + 1 > 0:
        return np.nan, rank, np.nan
    if np.isinf(dof):
        return statistic, rank, float(special.chdtrc(rank, statistic))
    return (
        statistic,
        rank,
        float(special.fdtrc(rank, dof - rank + 1, statistic * (dof - rank + 1) / (dof * rank))),
    )
