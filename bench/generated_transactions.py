"""Made-up card transactions over a year, with long-tailed identifiers and fraud that drifts.

Risk lies in the merchant, the card, the device and the postcode, in pairs such as a category at an
hour, and in the amount against the card's habit. Merchants open all year, and their risk wanders.
"""

from pathlib import Path

import numpy as np
import polars as pl

_YEAR, _DAY, _START = 365, 86_400, np.datetime64("2025-01-01", "s")
_TRAINED_DAYS = 304  # November and December are for testing.
_CATEGORIES, _COUNTRIES = 60, 40


def _long_tailed(random: np.random.Generator, values: int, rows: int, power: float) -> np.ndarray:
    chances = 1 / np.arange(10, values + 10) ** power
    return random.choice(values, rows, p=chances / chances.sum())


def _named(prefix: str, codes: np.ndarray) -> pl.Series:
    """Scrambles the codes, so that a name says nothing of how common it is."""
    return prefix + pl.Series(codes * 2_654_435_761 % 2**32).cast(pl.String)


def write_transactions(folder: Path, trained_rows: int) -> None:
    """Writes about so many rows to train.parquet, and the two later months to test.parquet."""
    random, rows = np.random.default_rng(0), trained_rows * _YEAR // _TRAINED_DAYS
    cards, merchants, postcodes = rows // 20, rows // 50, rows // 300
    day = np.sort(random.random(rows)) * _YEAR
    hour = day % 1 * 24
    card = _long_tailed(random, cards, rows, 0.6)
    merchant = _long_tailed(random, merchants, rows, 1.0)
    is_open = random.uniform(-3 * _YEAR, _YEAR, merchants)[merchant] < day
    merchant = np.where(is_open, merchant, _long_tailed(random, 200, rows, 1.0))
    is_own_device = random.random(rows) < 0.85
    device = np.where(is_own_device, card, cards + _long_tailed(random, 2 * cards, rows, 0.7))
    postcode = _long_tailed(random, postcodes, cards, 0.8)[card]
    category = _long_tailed(random, _CATEGORIES, merchants, 1.2)[merchant]
    country = _long_tailed(random, _COUNTRIES, rows, 3.0)
    channel = random.choice(3, rows, p=[0.55, 0.35, 0.1])
    opened = -random.exponential(900, cards)[card]
    habit, surprise = random.normal(3.5, 0.6, cards)[card], random.normal(size=rows)
    signals = random.standard_normal((6, rows), np.float32)

    def effect(size: float, *codes: np.ndarray) -> np.ndarray:
        return size * random.normal(size=[one.max() + 1 for one in codes])[codes]

    turn = day / _YEAR * np.pi / 2
    risk = effect(0.8, merchant) + effect(0.5, merchant) * np.cos(turn)
    risk += effect(0.5, merchant) * np.sin(turn) + effect(0.6, card) + effect(0.3, postcode)
    risk += ~is_own_device * (0.7 + effect(0.9, device)) + effect(0.4, country)
    risk += effect(0.4, category, (hour // 6).astype(int)) + effect(0.3, category, channel)
    risk += 0.6 * np.maximum(surprise, 0) * (1 + (channel == 1)) + 0.5 * (hour < 5)
    risk += 0.8 * np.exp((opened - day) / 120) + 0.4 * day / _YEAR
    risk += 0.5 * signals[0] + 0.4 * signals[1] * (signals[2] > 0.5) + 0.3 * abs(signals[3])
    table = pl.DataFrame(
        {
            "y": pl.Series(["genuine", "fraud"]).gather(
                (random.logistic(size=rows) < risk - 7) * 1
            ),
            "time": (_START + (day * _DAY).astype("m8[s]")).astype("M8[ms]"),
            "card_opened": (_START + (opened * _DAY).astype("m8[s]")).astype("M8[D]"),
            "amount": np.exp(habit + 0.8 * surprise).round(2),
            "usual_amount": np.exp(habit).round(),
            **{f"signal{number}": values for number, values in enumerate(signals)},
        }
        | {
            name: _named(name[0], codes)
            for name, codes in (
                ("card", card),
                ("merchant", merchant),
                ("device", device),
                ("postcode", postcode),
                ("category", category),
                ("country", country),
                ("channel", channel),
            )
        }
    )
    table.filter(day < _TRAINED_DAYS).write_parquet(folder / "train.parquet")
    table.filter(day >= _TRAINED_DAYS).write_parquet(folder / "test.parquet")
