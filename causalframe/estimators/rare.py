"""The variance of a small arm in which a rare outcome happens never to occur."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..core.checks import Check
from .fit import Estimates

_BY_CHANCE = 20  # An arm that should have had more events than this does not lack them by chance.


def with_unseen_variance(found: Estimates, n_arms: int) -> tuple[Estimates, list[Check]]:
    """Give a comparison its variance under no effect, where the smaller arm alone is constant.

    That arm's own variance is zero, so the usual error is the larger arm's, and far too small. Under no
    effect the variance is larger by the ratio of their sizes, as in the score test of two proportions.
    """
    flat = np.zeros((*found.values.shape[:2], n_arms), bool)
    products: Any = found.extras.get("products", ())
    for own in products:
        if len(own.gram.narrow) == len(flat) * n_arms:  # Else the arms or segments were not kept apart.
            flat[:, own.outcomes] = own.constant().reshape(len(flat), n_arms, -1).transpose(0, 2, 1)
    segment, outcome, arm = np.nonzero(flat[..., 1:] != flat[..., :1])
    if found.vcov == "iid" or not len(arm):
        return found, []
    control = arm + n_arms if found.values.shape[2] > n_arms else 0 * arm
    places = np.ravel_multi_index((segment, outcome, np.array([control, arm + 1])), found.values.shape).T
    variance = found.covariance.combine(places, np.broadcast_to([-1.0, 1.0], places.shape)).variances()
    treated = flat[segment, outcome, arm + 1]
    own, other = (found.units[segment, outcome, (arm + 1) * side] for side in (treated, ~treated))
    gap = np.diff(found.values.ravel()[places])[:, 0]
    # The squared t statistic is about the other arm's number of events.
    rare = (own > 1) & (own < other) & (gap**2 * own < _BY_CHANCE * variance * other)
    if not rare.any():
        return found, []
    added = np.zeros(found.values.size)
    np.maximum.at(added, places[rare, 1 * treated[rare]], variance[rare] * (other[rare] / own[rare] - 1))
    message = (
        f"In {rare.sum():,} of the comparisons the smaller arm's outcome never varies, as happens with rare "
        "events. Its variance is taken from the other arm."
    )
    widened = replace(found, covariance=found.covariance.plus(added.reshape(-1, 1, 1)))
    return widened, [Check("constant_arm", "pass", float(rare.sum()), message)]
