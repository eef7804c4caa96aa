"""The order in which the random effects' covariance is factorised, chosen to suit the estimate.

When an early effect has almost no variance of its own, the likelihood is nearly constant as the
later columns of the Cholesky factor turn into one another. Newton's method creeps round that
circle. With such effects last there is no circle, and a singular covariance is an ordinary peak.
"""

import copy
from dataclasses import replace

import numpy as np

from jointsurv.arrays import Floats, Ints, Numbers, jacobian
from jointsurv.design.layout import Layout
from jointsurv.estimation.estimate import Estimate
from jointsurv.estimation.start import Start
from jointsurv.spec.distributions import Normal, Pivoted

# An order is poor if an effect's own deviation is under this share of a later one's.
_POOR = 0.3


def better_order(layout: Layout, start: Start, parameters: Floats) -> Ints | None:
    """The order that always takes the effect with most variance left, if the layout's is poor."""
    block = layout.distribution
    # The effects of a model of log sigma must stay first.
    if not isinstance(block, Normal) or layout.scales:
        return None
    scales = np.sqrt(np.diag(start.metric)[layout.random][: block.size])
    root = scales[:, None] * block.triangle(parameters[layout.random])
    # By effect and factor: the deviation that the effect has left when that factor's turn comes.
    order = block.order
    left = np.sqrt(np.cumsum(root[:, order[::-1]] ** 2, axis=1))[:, ::-1]
    shares_factor = block.triangle(np.ones(len(block.rows)))[:, order] > 0
    if np.all(np.abs(np.diag(root))[order] >= _POOR * (left * shares_factor).max(axis=0)):
        return None
    chosen: list[int] = []
    for _ in range(block.size):
        variances = (root**2).sum(axis=1)
        variances[chosen] = -1
        chosen.append(int(variances.argmax()))
        row = root[chosen[-1]]
        root = root - np.outer(root @ row, row) / (row @ row + 1e-300)
    return np.array(chosen)


def pivoted(usual: Layout, order: Ints) -> Layout:
    assert isinstance(usual.distribution, Normal)
    layout = copy.copy(usual)
    vars(layout).pop("loadings", None)
    layout.distribution = Pivoted(usual.distribution, order)
    layout.parameters = copy.copy(usual.parameters)
    layout.parameters.blocks = [
        (layout.distribution if where == usual.random else block, where)
        for block, where in usual.parameters.blocks
    ]
    return layout


def restated(parameters: Numbers, old: Layout, new: Layout) -> Numbers:
    """The same model, in the parameters of a layout with another order."""
    if old is new:
        return parameters
    assert isinstance(old.distribution, Normal)
    assert isinstance(new.distribution, Normal)
    found = parameters.copy()
    own = parameters[..., old.random]
    found[..., new.random] = new.distribution.restated(own, old.distribution)
    return found


def restored(estimate: Estimate, usual: Layout) -> Estimate:
    """In the usual order, which is the one that is stored."""
    layout = estimate.layout
    if layout is usual:
        return estimate
    chain = jacobian(lambda values: restated(values, layout, usual), estimate.parameters)
    return replace(
        estimate,
        layout=usual,
        parameters=restated(estimate.parameters, layout, usual),
        covariance=chain @ estimate.covariance @ chain.T,
        inverse_information=chain @ estimate.inverse_information @ chain.T,
    )
