"""IPW, the g-formula and AIPW under confounding."""

from functools import partial

import numpy as np
import pandas as pd

import causalframe as cf

from ..harness import Design

X = ["x0", "x1", "x2"]


def confounded(
    rng, method, rows=1_000, strength=1.0, wrong=None, tails=None, risk=None, clusters=0, levels=0, **options
):
    """The effect is 1 + x0 / 2, or none on a 0/1 outcome. ``wrong`` names the model that omits a square."""
    group = rng.integers(clusters, size=rows) if clusters else np.arange(rows)
    x = rng.uniform(-1.73, 1.73, (rows, 3))[group] if wrong else rng.normal(size=(rows, 3))[group]
    bend, zone = x[:, 0] ** 2 - 1, rng.zipf(1.3, rows) % max(levels, 1)
    logit = strength * x @ [0.6, 0.45, -0.2] - 0.6 + 0.5 * bend * (wrong == "propensity")
    treated = rng.logistic(size=rows)[group] < logit + 0.3 * np.sin(zone)
    noise = rng.standard_t(tails, rows) if tails else rng.normal(size=rows) * (0.7 + 0.5 * treated)
    noise += rng.normal(size=rows)[group] * bool(clusters) + np.sin(zone)
    y = x @ [1, 0.5, 1] + bend * (wrong == "outcome") + treated * (1 + x[:, 0] / 2) + noise
    if risk:
        y = rng.logistic(size=rows) < np.log(risk / (1 - risk)) + 0.5 * x[:, 0]
    frame = pd.DataFrame(x, columns=X).assign(treated=treated, y=y, group=group, zone=zone)
    result = frame.causal.ate(
        treatment="treated",
        outcome="y",
        covariates=X + ["C(zone)"] * bool(levels),
        method=method,
        cluster="group" if clusters else None,
        **options,
    )
    return result, 0.0 if risk else 1.0


def boosted(rng, rows=2_000):
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    x = rng.uniform(-2, 2, (rows, 3))
    signal = np.sin(2 * x[:, 0]) + np.abs(x[:, 1]) - 1 + 0.3 * x[:, 0] * x[:, 2]
    treated = rng.logistic(size=rows) < 0.7 * signal
    y = signal + treated * (1 + x[:, 2] / 2) + rng.normal(size=rows)
    method = cf.AIPW(HistGradientBoostingRegressor(), HistGradientBoostingClassifier())
    frame = pd.DataFrame(x, columns=X).assign(treated=treated, y=y)
    return frame.causal.ate(treatment="treated", outcome="y", covariates=X, method=method), 1.0


SETTINGS = {
    "1,000 rows": {},
    "150 rows": {"rows": 150},
    "weak overlap": {"strength": 2.5},
    "heavy tails, t(3)": {"tails": 3},
    "rare outcome, 5%": {"risk": 0.05},
    "40 clusters": {"clusters": 40},
    "200 clusters": {"clusters": 200},
    "50 uneven levels": {"levels": 50},
}
DESIGNS = [
    *(
        Design(f"ate {method}", name, partial(confounded, method=method, **options))
        for method in ("ipw", "gformula", "aipw")
        for name, options in SETTINGS.items()
    ),
    Design("ate aipw", "outcome model wrong", partial(confounded, method="aipw", wrong="outcome")),
    Design("ate aipw", "propensity wrong", partial(confounded, method="aipw", wrong="propensity")),
    Design("ate aipw", "gradient boosting, nothing linear", boosted, 200),
    Design("ate ipw", "bootstrap", partial(confounded, method="ipw", vcov=cf.Bootstrap(100)), 500),
    Design(
        "ate ipw",
        "bootstrap, weak overlap",
        partial(confounded, method="ipw", strength=2.5, vcov=cf.Bootstrap(100)),
        500,
    ),
    Design(
        "ate ipw",
        "little bootstraps, 20,000 rows",
        partial(confounded, method="ipw", rows=20_000, vcov=cf.LittleBootstraps(5, 20)),
        500,
    ),
]
