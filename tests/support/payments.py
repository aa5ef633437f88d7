"""A made-up table of payments, with all that a model review asks about."""

import numpy as np
import polars as pl

QUICK = {"nn.hidden.nodes": 8, "nn.bags": 1, "nn.passes": 8, "worker.number": 2}
ROLES = {
    "input.label": "fraud",
    "input.features": "x,z,channel,shop",
    "input.categorical": "channel,shop",
}


def payments(rows=4000, seed=0, odds=1.0, shops="s"):
    random = np.random.default_rng(seed)
    x, z, noise = random.normal(size=(3, rows))
    channel = random.choice(["web", "till", "app"], rows)
    chance = 1 / (1 + np.exp(2 - 1.5 * x - (channel == "web")) / odds)
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "x": x,
            "z": z,
            "channel": channel,
            "shop": [f"{shops}{n}" for n in random.integers(0, 400, rows)],
            "customer": random.integers(0, 150, rows),
            "month": random.integers(1, 13, rows),
            "amount": random.lognormal(3, 1, rows).round(2),
            "old": 1 / (1 + np.exp(2 - x - noise)),
            "fraud": (random.random(rows) < chance).astype(int),
        }
    )


def saved(frame, path):
    frame.write_parquet(path)
    return path


def configuration(path, settings):
    path.write_text("# Ours.\n" + "".join(f"guagua.{k}={v}\n" for k, v in settings.items()))
    return path
