"""Fits the five constants of `order_needed` in csrc/orders.h.

    python bench/orders.py

In standard coordinates, one hazard row leaves the integrand

    exp(-y^2 / 2 - share / a^2 * (exp(a y) - 1 - a y - (a y)^2 / 2))

where a is its steepness, and `share` its part of the curvature at the mode. The exact order is the
lowest from which every Gauss-Hermite rule meets the tolerance. A linear programme finds the
formula that is on average least over it, and never errs by more than twice the tolerance.
"""

from itertools import product

import numpy as np
from scipy.optimize import linprog
from scipy.special import logsumexp, roots_hermitenorm

STEEPNESSES = np.geomspace(0.03, 4, 30)
SHARES = np.geomspace(1e-5, 0.9, 30)
TOLERANCES = np.geomspace(1e-3, 1e-10, 15)
SLACK = 2  # In tolerances. The kernel's margin covers it.
ORDERS = np.arange(2, 300)
RULES = [roots_hermitenorm(order) for order in ORDERS]


def log_factor(y: np.ndarray, steepness: float, share: float) -> np.ndarray:
    """The log integrand, without its -y^2 / 2."""
    x = np.minimum(steepness * y, 200)
    return -share / steepness**2 * (np.expm1(x) - x - x**2 / 2)


def errors(steepness: float, share: float) -> np.ndarray:
    """By order: the largest error of that rule or any higher one."""
    y, step = np.linspace(-40, 40, 8001, retstep=True)
    exact = logsumexp(log_factor(y, steepness, share) - y**2 / 2, b=step)
    found = [logsumexp(log_factor(x, steepness, share), b=weights) for x, weights in RULES]
    return np.maximum.accumulate(np.abs(found - exact)[::-1])[::-1]


def terms(steepness: float, share: float, tolerance: float) -> list[float]:
    """What each constant multiplies. As in the kernel, the share is what the row reaches."""
    share = min(share * np.exp(0.36 * steepness**2), 1)
    digits = np.log(max(share / tolerance, 1))
    skew = share * steepness
    return [1, digits, digits * np.sqrt(skew), digits**2 * skew, (digits * steepness) ** 2]


def main() -> None:
    design, exact, least = [], [], []
    for steepness, share in product(STEEPNESSES, SHARES):
        found = errors(steepness, share)
        for tolerance in TOLERANCES[(found[0] > TOLERANCES) & (found[-50] < TOLERANCES)]:
            design.append(terms(steepness, share, tolerance))
            exact.append(ORDERS[np.argmax(found <= tolerance)])
            least.append(ORDERS[np.argmax(found <= SLACK * tolerance)])
    design, exact, least = np.array(design), np.array(exact), np.array(least)
    # The kernel rounds up, and gives three nodes to any axis with a skew.
    binding = least > 3
    excess = (design / exact[:, None]).mean(axis=0)
    fitted = linprog(excess, -design[binding], 0.99 - least[binding]).x
    constants = np.ceil(fitted * 1000) / 1000
    ratio = np.mean(np.maximum(np.ceil(design @ constants), 3) / exact)
    print("Constants:", *constants)
    print(f"In {len(exact):,} cases, orders average {ratio:.2f} times the exact ones.")


if __name__ == "__main__":
    main()
