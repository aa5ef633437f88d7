"""Defines activations, losses, dropout and Muon's direction in NumPy, as the reference for C."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from guagua_py.wire import Array

LEAK = 0.01
PLACE_SEED = 0x632BE5AB
TINY = 1e-15
LARGEST_EXPONENT = 30

_TURNS, _POLYNOMIAL = 4, (3.4445, -4.775, 2.0315)


def sigmoid(z: Array) -> Array:
    """Returns the logistic function of `z`, which as in Encog is never below 1e-20."""
    return 1 / (1 + np.minimum(np.exp(np.minimum(-z, 80)), 1e20))


def softmax(z: Array) -> Array:
    powers = np.exp(z - z.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Activation:
    apply: Callable[..., Array]
    """It takes a layer's sums and, for Shifu's ReLUs, their two parameters."""
    slope: Callable[..., Array]
    """It takes the sums, the outputs and the same parameters, and returns the derivative."""


ACTIVATIONS = {
    "linear": Activation(lambda z: z, lambda z, a: np.ones_like(z)),
    "sigmoid": Activation(sigmoid, lambda z, a: a * (1 - a)),
    "tanh": Activation(np.tanh, lambda z, a: 1 - a * a),
    "relu": Activation(
        lambda z, knee=0, floor=0: np.where(z <= knee, np.full_like(z, floor), z),
        lambda z, a, knee=0, floor=0: (z > knee).astype(z.dtype),
    ),
    "leaky_relu": Activation(
        lambda z, knee=0, leak=LEAK: np.where(z <= knee, leak * z, z),
        lambda z, a, knee=0, leak=LEAK: np.where(z <= knee, leak, np.ones_like(z)),
    ),
    "swish": Activation(lambda z: z * sigmoid(z), lambda z, a: a + sigmoid(z) * (1 - a)),
    # These two come only with their own losses, which need no slope.
    "exp": Activation(
        lambda z: np.exp(z.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)), lambda z, a: a
    ),
    "softmax": Activation(softmax, lambda z, a: np.ones_like(z)),
    # The rest come from Encog's files.
    "sin": Activation(np.sin, lambda z, a: np.cos(z)),
    "log": Activation(lambda z: np.sign(z) * np.log1p(abs(z)), lambda z, a: 1 / (1 + abs(z))),
    "ptanh": Activation(
        lambda z: np.where(z > 0, 1, 0.25) * np.tanh(z),
        lambda z, a: np.where(z > 0, 1, 0.25) * (1 - np.tanh(z) ** 2),
    ),
}


@dataclass(frozen=True)
class Loss:
    value: Callable[..., Array]
    """It takes targets, outputs and any parameters, and returns each output's share of the loss."""
    descent: Callable[..., Array] = lambda y, a: y - a
    """It takes the same, and returns the downhill derivative. Squares and deviances drop a 2."""
    activation: str | None = None
    """If the loss requires an activation, this names it, and `descent` includes its slope."""


def _log(p: Array) -> Array:
    return np.log(np.maximum(p, TINY))


def _huber(error: Array) -> Array:
    clipped = np.clip(error, -1, 1)
    return clipped * (error - clipped / 2)


def deviance(y: Array, a: Array, power: float) -> Array:
    """Returns Tweedie's deviance, which at the power 1 is Poisson's."""
    a, low, high = np.maximum(a, TINY), 1 - power, 2 - power
    if power == 1:
        return 2 * (y * _log(y / a) - y + a)
    return 2 * (y**high / (low * high) - y * a**low / low + a**high / high)


def pinball(y: Array, a: Array, *quantiles: float) -> Array:
    """Returns the loss of each column of `a` as that quantile of `y`."""
    return (y - a) * (np.array(quantiles) - (y < a))


_DEVIANCE = Loss(
    lambda y, a, power: deviance(y, a, power) / y.shape[1],
    lambda y, a, power: (y - a) * a ** (1 - power),
    "exp",
)
LOSSES = {
    "squared": Loss(lambda y, a: (y - a) ** 2 / y.shape[1]),
    "absolute": Loss(lambda y, a: abs(y - a) / y.shape[1], lambda y, a: np.sign(y - a)),
    "huber": Loss(lambda y, a: _huber(y - a) / y.shape[1], lambda y, a: np.clip(y - a, -1, 1)),
    "logistic": Loss(
        lambda y, a: -(y * _log(a) + (1 - y) * _log(1 - a)) / y.shape[1], activation="sigmoid"
    ),
    "softmax": Loss(lambda y, a: -y * _log(a), activation="softmax"),
    "poisson": _DEVIANCE,
    "tweedie": _DEVIANCE,
    "quantile": Loss(
        lambda y, a, *quantiles: pinball(y, a, *quantiles) / len(quantiles),
        lambda y, a, *quantiles: np.array(quantiles, a.dtype) - (y < a),
        "linear",
    ),
}


def dropout_scales(rate: float, seed: int, place: int, numbers: Array, units: int) -> Array:
    """Returns 0 or 1 / (1 - rate) for each row and unit of the vertex at `place`."""
    start = np.uint32((seed + place * PLACE_SEED) % 2**32)
    rows = start + numbers.astype(np.uint32) * np.uint32(0x7FEB352D)
    hashes = rows[:, None] + np.arange(units, dtype=np.uint32) * np.uint32(0x9E3779B1)
    hashes = (hashes ^ (hashes >> 16)) * np.uint32(0x85EBCA6B)
    hashes = (hashes ^ (hashes >> 13)) * np.uint32(0xC2B2AE35)
    return ((hashes >> 16) >= int(np.float32(rate) * 65536)) / (1 - rate)


def direction(gradient: Any) -> Any:
    """Brings the singular values near 1 by Newton and Schulz's iteration, as muon.h does.

    A layer then learns in all directions at once, where Adam follows the few strongest. The result
    is scaled to the usual size of Adam's steps, so that both rules take one learning rate.
    """
    rows, columns = gradient.shape[-2:]
    wide = gradient if rows <= columns else gradient.swapaxes(-1, -2)
    wide = wide / (_norm(wide) + 1e-15)
    wide = wide / (_norm(wide @ wide.swapaxes(-1, -2)) ** 0.5 + 1e-15)
    first, third, fifth = _POLYNOMIAL
    for _ in range(_TURNS):
        gram = wide @ wide.swapaxes(-1, -2)
        wide = first * wide + (third * gram + fifth * gram @ gram) @ wide
    scale = 0.2 * math.sqrt(max(rows, columns))
    return scale * (wide if rows <= columns else wide.swapaxes(-1, -2))


def _norm(matrices: Any) -> Any:
    return ((matrices * matrices).sum((-1, -2)) ** 0.5)[..., None, None]
