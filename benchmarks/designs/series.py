"""Launches with no effect, in series and panels that are easy and hard to forecast."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from ..harness import Design


def series(rng, before=150, after=30, drift=0.0, rho=0.0, weekly=0.0, slope=0.0, dof=np.inf):
    """Return daily sales that follow one control series. ``drift`` is the level's step over the noise."""
    n = before + after
    shocks = rng.normal(size=n + 100) if np.isinf(dof) else rng.standard_t(dof, n + 100)
    control = 100 + lfilter([1], [1, -0.9], rng.normal(size=n))
    sales = 1.2 * control + lfilter([1], [1, -rho], shocks)[100:] + drift * rng.normal(size=n).cumsum()
    sales += weekly * np.resize([0, 0.2, 0.1, 0.3, 1, 2, -1], n) + slope * np.arange(n)
    return pd.DataFrame({"day": pd.date_range("2024-01-01", periods=n), "sales": sales, "control": control})


def no_impact(rng, options=None, **shape):
    frame = series(rng, **shape)
    post = frame["day"].iloc[-shape.get("after", 30)]
    return frame.causal.impact(
        outcome="sales", time="day", post=post, predictors="control", **options or {}
    ), 0.0


def panel(rng, units=30, periods=30, starts=(22,), noisier=1.0, uneven=0.0):
    """Return a panel with two drifting factors. The first units are treated from ``starts``."""
    noise = rng.normal(size=(units, periods)) * np.exp(uneven * rng.normal(size=(units, 1)))
    noise[: len(starts)] *= noisier
    factors = rng.normal(size=(units, 2)) @ rng.normal(size=(2, periods)).cumsum(axis=1) / 2
    unit, period = np.divmod(np.arange(units * periods), periods)
    first = np.append(starts, np.full(units - len(starts), periods))
    y = 2 * rng.normal(size=(units, 1)) + factors + noise
    return pd.DataFrame({"unit": unit, "period": period, "on": period >= first[unit], "y": y.ravel()})


def no_synth(rng, method, **shape):
    frame = panel(rng, **shape)
    return frame.causal.synth(outcome="y", unit="unit", time="period", treatment="on", method=method), 0.0


SERIES = {
    "stable": {},
    "drifting": {"drift": 0.3},
    "slowly drifting": {"drift": 0.1},
    "weekly season": {"weekly": 3, "options": {"seasons": 7}},
    "autocorrelated noise": {"rho": 0.7},
    "trend": {"slope": 0.1, "options": {"trend": True}},
    "heavy tails": {"dof": 3},
    "drifting, 70 days of history": {"drift": 0.3, "before": 70},
    "slowly drifting, 70 days of history": {"drift": 0.1, "before": 70},
    "drifting, with prior_level_sd=0.01": {"drift": 0.3, "options": {"prior_level_sd": 0.01}},
}
PANELS = {
    "one treated of 30": {},
    "one treated of 10": {"units": 10},
    "five pre-periods": {"periods": 8, "starts": (5,)},
    "units of uneven noise": {"uneven": 0.5},
    "a treated unit three times as noisy": {"noisier": 3},
    "five treated, staggered": {"units": 40, "starts": (18, 18, 22, 22, 26)},
}
DESIGNS = [
    Design("impact", name, partial(no_impact, **shape), 1_000 if "before" in shape else 500)
    for name, shape in SERIES.items()
] + [
    Design(
        f"synth {method}", name, partial(no_synth, method=method, **shape), 300 if "stag" in name else 1_000
    )
    for method in ("scm", "sdid")
    for name, shape in PANELS.items()
]
