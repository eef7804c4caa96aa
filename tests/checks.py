"""Checks that any model must pass, whatever its family, baseline or kind of process."""

from dataclasses import replace

import numpy as np

from jointsurv.likelihood.entry import EntrySplit


def assert_matches_reference(model, data, params, **tables):
    native, reference = (
        model.likelihood(*data, backend=backend, **tables).contributions(params)
        for backend in ("native", "reference")
    )
    np.testing.assert_allclose(native, reference, rtol=0, atol=2e-5)


def assert_derivatives(model, data, params, **tables):
    """The gradient against the reference's and against differences, and so the Hessian."""
    likelihood = model.likelihood(*data, tolerance=1e-11, **tables)
    theta = likelihood.pack(params)
    gradient = likelihood.value_and_grad(theta)[1]
    steps = 1e-6 * np.eye(len(theta))
    slopes = [(likelihood.value(theta + h) - likelihood.value(theta - h)) / 2e-6 for h in steps]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-5)
    reference = model.likelihood(*data, backend="reference", tolerance=1e-8, **tables)
    np.testing.assert_allclose(reference.value_and_grad(theta)[1], gradient, rtol=1e-4, atol=1e-4)

    objective = likelihood._objective
    at = objective.layout.parameters.to_kernel(params)
    quadrature = objective.probe.choose(at, 1e-11)
    hessian = objective.sums(at, quadrature, ["hessian"]).hessian
    ends = [
        [objective.sums(at + h, quadrature, ["gradient"]).gradient for h in side]
        for side in (steps, -steps)
    ]
    scale = np.sqrt(np.abs(np.outer(np.diag(hessian), np.diag(hessian)))) + 1e-3
    np.testing.assert_allclose(hessian / scale, np.subtract(*ends) / 2e-6 / scale, atol=1e-4)
    assert_split_at_entry(objective, reference._objective, at, quadrature, scale)


def assert_split_at_entry(objective, reference, at, quadrature, scale):
    """The split leaves the likelihood alone. U- is the reference's, and so is its slope."""
    split, places = replace(quadrature, split=True), EntrySplit(objective.layout).places
    whole, found = (objective.sums(at, each, ["hessian"]) for each in (quadrature, split))
    np.testing.assert_allclose(found.gradient, whole.gradient, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(found.hessian / scale, whole.hessian / scale, atol=1e-5)
    expected = reference.sums(at, replace(split, tolerance=1e-8), ["gradient"]).before_gradient
    np.testing.assert_allclose(found.before_gradient, expected, rtol=1e-4, atol=1e-4)
    step = 1e-6 * np.random.default_rng(0).standard_normal(len(at))
    ends = [objective.sums(at + h, split, ["gradient"]).before_gradient for h in (step, -step)]
    size = scale[places] @ np.abs(step)
    np.testing.assert_allclose(
        found.before_hessian @ step / size, np.subtract(*ends) / 2 / size, atol=1e-4
    )
