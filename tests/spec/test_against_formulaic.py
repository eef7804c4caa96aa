"""Formulas are evaluated here, without Python's eval, and must mean what they do to formulaic."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from designs import design, table


@pytest.mark.parametrize(
    "right",
    [
        "t + year + `my col`",
        "bs(t, df=5)",
        "bs(t, 4, degree=2)",
        "bs(t, knots=[3, 6], degree=1)",
        "0 + bs(t, df=6, include_intercept=True)",
        "bs(t, df=4, lower_bound=0, upper_bound=12)",
        "bs(log(t), df=4):h",
        "0 + cr(t, df=4)",
        "0 + cr(t, knots=[3, 6])",
        "cr(t, df=3, constraints='center')",
        "poly(t, 3)",
        "poly(year, degree=2) + poly(t, 2, raw=True)",
        "scale(w) + center(year) + standardize(t)",
        "scale(w, center=False) + scale(t, scale=False) + scale(year, ddof=0)",
        "I(center(t) ** 2) + scale(log(w))",
        "np.log(w) + exp(-t) + np.sqrt(w) + log10(w) + np.maximum(t - 3, 0) + {w * t}",
        "I(t // 2) + I(t % 2) + np.abs(t - 4) + np.where(w > 1, t, -t) + np.clip(t, 2, 5)",
        "I(t > 4) + I(g == 'a') + I((w > 1) & (h != 'no'))",
        "g + stage + C(k)",
        "0 + g + h",
        "g * h * t",
        "g:h + t:g",
        "g / t",
        "g + t %in% g",
        "(t + w + g) ** 2 - t:w",
        "t:h + w - 1",
        "poly(t, 2) * stage",
        "C(g, contr.treatment('b')) + C(k, contr.treatment(base=10))",
        "C(g, levels=['c', 'b', 'a'])",
        "C(g, contr.sum) * t",
        "C(stage, contr.helmert) + C(g, contr.diff)",
        "C(stage, contr.poly) + C(g, contr.SAS)",
        "C(1 * (t > 4)) + C(k):`my col`",
        "log(`my col` + 10)",
    ],
)
def test_names_and_values_agree_on_the_fitted_data_and_on_new_data(right):
    first, second = table(0), table(1)
    theirs = formulaic.model_matrix(right, first, context={})
    for data in (first, second):
        expected = pd.DataFrame(theirs.model_spec.get_model_matrix(data)).astype(float)
        pd.testing.assert_frame_equal(design(right, first, data), expected, rtol=1e-9, atol=1e-9)


def test_a_natural_spline_spans_what_cr_does_and_is_linear_outside():
    data = table(0)
    ours = design("ns(t, knots=[3, 6])", data, data)
    theirs = formulaic.model_matrix("0 + cr(t, knots=[3, 6])", data, context={}).to_numpy()
    np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-10)
    outside = design("ns(t, df=3)", data, data[:3].assign(t=[9.2, 9.5, 9.8]))
    np.testing.assert_allclose(np.diff(outside, 2, axis=0), 0, atol=1e-12)
