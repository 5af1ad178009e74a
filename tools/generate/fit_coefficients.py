"""Fits the coefficients in native/simd/vector_math.h, and prints them with their largest errors."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial.polynomial import polyfit, polyval
from numpy.typing import NDArray

Samples = NDArray[np.float64]


def fit_rational(x: Samples, y: Samples, above: int, below: int) -> tuple[Samples, Samples, float]:
    """P / Q with Q(0) = 1, near the least largest relative error, by reweighted least squares."""
    system = np.hstack([np.vander(x, above + 1, True), -y[:, None] * np.vander(x, below + 1, True)[:, 1:]])
    norms = np.abs(system).max(axis=0)
    weights, denominator = np.ones_like(x), np.ones_like(x)
    for _ in range(300):
        rows = np.sqrt(weights) / (y * denominator)
        solution = np.linalg.lstsq(system / norms * rows[:, None], y * rows, rcond=1e-18)[0] / norms
        p, q = solution[: above + 1], np.append(1.0, solution[above + 1 :])
        denominator = polyval(x, q)
        errors = np.abs(polyval(x, p) / denominator / y - 1)
        weights = weights * errors / np.dot(weights, errors) + 1e-12
    return p, q, float(errors.max())


def nodes(low: float, high: float) -> Samples:
    return low + (high - low) * (1 - np.cos(np.pi * (np.arange(4000) + 0.5) / 4000)) / 2


def show(title: str, p: Samples, q: Samples, error: float) -> None:
    print(f"{title}: error {error:.1e}")
    for name, coefficients in (("P", p), ("Q", q)):
        print(f"  {name}, highest power first:", ", ".join(f"{c:.8e}f" for c in coefficients[::-1]))


def show_odd(name: str, function: Callable[[float], float], limit: float, above: int, below: int) -> None:
    x = nodes(0, limit)
    y = np.array([function(value) for value in x])
    show(f"{name}(x) = x P(x^2) / Q(x^2) up to {limit}", *fit_rational(x * x, y / x, above, below))


def show_normal_tail(limit: float, degree: int) -> None:
    """Weighted so that the error is small in x times the tail, which is what GELU needs."""
    x = nodes(0, limit)
    tail = np.array([math.erfc(value / math.sqrt(2)) / 2 for value in x])
    effect, weights = np.maximum(x, 1) * tail + 1e-7, np.ones_like(x)
    for _ in range(300):
        p = polyfit(x, np.log2(tail), degree, w=effect * np.sqrt(weights))
        errors = np.abs(polyval(x, p) - np.log2(tail)) * effect
        weights = weights * errors / np.dot(weights, errors) + 1e-12
    show(f"normal tail = 2^P(x) up to {limit}", p, np.ones(1), float(errors.max()))


def show_tail_pieces(pieces: int, per_unit: float, degree: int) -> None:
    """Piece i is a polynomial in r = x * per_unit - i. The last is zero."""
    r = nodes(-0.5, 0.5)
    tails = [np.array([math.erfc((i + at) / per_unit / math.sqrt(2)) / 2 for at in r]) for i in range(pieces - 1)]
    fits = np.array([polyfit(r, tail, degree) for tail in tails])
    error = max(np.abs(polyval(r, fit) - tail).max() for fit, tail in zip(fits, tails, strict=True))
    print(f"normal tail in pieces, highest power first: error {error:.1e}")
    for coefficients in fits.T[::-1]:
        print("  {" + ", ".join(f"{c:.8e}f" for c in coefficients) + "},")


def main() -> None:
    r = nodes(-math.log(2) / 2, math.log(2) / 2)
    show("exp(r) = 1 + r P(r)", *fit_rational(r, np.expm1(r) / r, 5, 0))
    r = nodes(-0.5, 0.5)
    show("2^r = 1 + r P(r)", *fit_rational(r, np.expm1(r * math.log(2)) / r, 4, 0))
    s = nodes(0, 3 - 2 * math.sqrt(2))
    show("2 atanh(s) = s P(s^2)", *fit_rational(s * s, 2 * np.arctanh(s) / s, 3, 0))
    show_odd("sin", math.sin, math.pi / 2 + 0.001, 4, 0)
    show_odd("erf", math.erf, 3.92, 5, 5)
    show_normal_tail(6.0, 7)
    show_tail_pieces(16, 2.5, 5)
    show_odd("tanh", math.tanh, 9.0, 4, 4)


if __name__ == "__main__":
    main()
