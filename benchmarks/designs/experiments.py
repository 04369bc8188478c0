"""Regression on experiments, from easy to hard."""

from functools import partial

import numpy as np
import pandas as pd

import causalframe as cf

from ..harness import Design


def two_arms(rng, n=400, treated=0.5, varying=0.0, noise="standard_normal"):
    x, arm = rng.normal(size=n), rng.permutation(np.arange(n) < n * treated)
    error = rng.standard_t(3, n) if noise == "heavy" else rng.normal(size=n)
    frame = pd.DataFrame({"x": x, "arm": arm, "y": x + arm * (1 + varying * x) + error * (1 + arm)})
    return frame.causal.ate(treatment="arm", outcome="y", covariates="x"), 1.0


def rare_outcome(rng, n=4_000):
    arm = rng.integers(0, 2, n)
    frame = pd.DataFrame({"arm": arm, "y": rng.random(n) < 0.01 + 0.005 * arm})
    return frame.causal.ate(treatment="arm", outcome="y"), 0.005


def revenue(rng, n=2_000, treated=0.5):
    """An A/A test in which one user in twenty buys."""
    y = (rng.random(n) < 0.05) * rng.lognormal(size=n)
    return pd.DataFrame({"arm": rng.random(n) < treated, "y": y}).causal.ate(
        treatment="arm", outcome="y"
    ), 0.0


def clustered(rng, clusters=12):
    cluster = np.repeat(np.arange(clusters), rng.integers(10, 80, clusters))
    arm, x = rng.permutation(np.arange(clusters) % 2)[cluster], rng.normal(size=len(cluster))
    y = x + arm * (1 + x / 2) + rng.normal(size=clusters)[cluster] + rng.normal(size=len(cluster))
    frame = pd.DataFrame({"cluster": cluster, "arm": arm, "x": x, "y": y})
    return frame.causal.ate(treatment="arm", outcome="y", covariates="x", cluster="cluster"), 1.0


def rare_levels(rng, n=2_000):
    code, arm = rng.zipf(1.3, n) % 500, rng.integers(0, 2, n)
    frame = pd.DataFrame({"zip": code, "arm": arm, "y": np.sin(code) + arm + rng.normal(size=n)})
    return frame.causal.ate(treatment="arm", outcome="y", covariates="C(zip)"), 1.0


def dose(rng, n=500):
    x = rng.normal(size=n)
    amount = x + rng.normal(size=n)
    frame = pd.DataFrame({"x": x, "amount": amount, "y": x + amount * (1 + x) + rng.normal(size=n)})
    return frame.causal.ate(treatment=cf.Dose("amount"), outcome="y", covariates="x"), 1.0


def daily_rows(rng, users=1_200, days=4):
    """An A/A test with a row for each user and day."""
    user, day = np.divmod(np.arange(users * days), days)
    keen = rng.gamma(2, 0.5, users)[user]
    sessions = 1 + rng.poisson(2 * keen)
    return pd.DataFrame(
        {
            "user": user,
            "day": day,
            "arm": rng.integers(0, 2, users)[user],
            "before": (keen + rng.normal(size=users)[user]),
            "sessions": sessions,
            "clicks": rng.binomial(sessions, rng.beta(2, 5, users)[user]),
        }
    )


def no_effect(rng, **options):
    return daily_rows(rng).causal.ate(treatment="arm", covariates="before", cluster="user", **options), 0.0


def band(rng):
    """The whole band as one interval: it holds zero if every row's does."""
    table = no_effect(rng, outcome=["clicks", "sessions"], by="day")[0].adjust("simultaneous").table
    whole = {
        "estimate": table["estimate"].mean(),
        "ci_low": table["ci_low"].max(),
        "ci_high": table["ci_high"].min(),
    }
    return pd.DataFrame([whole]), 0.0


def fixed_effects(rng, places=60, weeks=12):
    place, week = np.divmod(np.arange(places * weeks), weeks)
    level = rng.normal(size=places)[place] + rng.normal(size=weeks)[week]
    drift = rng.normal(size=(2, places, weeks)).cumsum(axis=2).reshape(2, -1) / 2
    arm = level + drift[0] + rng.normal(size=len(place)) > 0
    frame = pd.DataFrame({"place": place, "week": week, "arm": arm, "y": level + arm + drift[1]})
    return frame.causal.ate(treatment="arm", outcome="y", absorb=["place", "week"], cluster="place"), 1.0


RATE = cf.Ratio("clicks", "sessions")
DESIGNS = [
    Design("ols", "constant effect", two_arms),
    Design("ols", "effect varies with the covariate", partial(two_arms, varying=3.0)),
    Design("ols", "one row in ten treated", partial(two_arms, treated=0.1)),
    Design("ols", "30 rows", partial(two_arms, n=30)),
    Design("ols", "heavy tails", partial(two_arms, noise="heavy")),
    Design("ols", "rare outcome", rare_outcome),
    Design("ols", "revenue from 5% of 2,000 users", revenue),
    Design("ols", "the same, with a 10% holdout", partial(revenue, treated=0.9)),
    Design("ols", "the same holdout, 20,000 users", partial(revenue, n=20_000, treated=0.9)),
    Design("ols", "12 uneven clusters", clustered),
    Design("ols", "500 levels, most of them rare", rare_levels),
    Design("ols", "dose with a varying slope", dose),
    Design("ols", "A/A, daily rows, ratio metric", partial(no_effect, outcome=RATE)),
    Design("ols", "A/A, daily rows, lift", partial(no_effect, outcome="clicks", scale="relative")),
    Design("ols", "A/A, simultaneous band over 8 effects", band),
    Design("ols", "two absorbed factors, clustered", fixed_effects),
]
