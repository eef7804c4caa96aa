"""The fit that users hold, a topic to a file. Its methods check arguments and hand over."""

from collections.abc import Mapping, Sequence

import pandas as pd

from jointsurv.estimation import inference
from jointsurv.fit.accuracy import Accuracy
from jointsurv.fit.diagnostics import Diagnostics
from jointsurv.fit.scans import Scans


class Fit(Accuracy, Diagnostics, Scans):
    """A fitted joint model, from `JointModel.fit` or `load`.

    Methods with optional `visits` and `subjects` use the fitted data by default. A loaded fit holds
    no data, so there they must be passed.
    """


def compare(fits: Mapping[str, Fit] | Sequence[Fit]) -> pd.DataFrame:
    """Log-likelihood, AIC and BIC of fits to the same data. Refuses any that cannot be compared."""
    named = fits.items() if isinstance(fits, Mapping) else enumerate(fits)
    return inference.comparison({str(name): fit._estimate for name, fit in named})


def likelihood_ratio_test(first: Fit, second: Fit) -> inference.Test:
    """Test the smaller of two nested fits against the larger. Returns (statistic, df, p_value).

    It is conservative where the smaller sets a variance to zero.
    """
    return inference.likelihood_ratio(first._estimate, second._estimate)
