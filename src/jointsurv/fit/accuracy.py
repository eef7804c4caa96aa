"""How well a fit predicts."""

from functools import partial
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.errors import ModelError
from jointsurv.estimation.inference import critical_value
from jointsurv.fit.predictions import Predictions, require_count
from jointsurv.prediction import landmarks
from jointsurv.threads import using_threads
from jointsurv.validation import windows as validation
from jointsurv.validation.folds import Folds


class Accuracy(Predictions):
    def _windows(
        self,
        visits: Any,
        subjects: Any,
        times: tuple[ArrayLike, ArrayLike | None, ArrayLike | None],
        entry_groups: int | None,
        folds: int | None = None,
        seed: int | None = None,
    ) -> list[validation.Window]:
        estimate, horizons = self._usable("measures of accuracy"), landmarks.pairs(*times)
        if entry_groups is not None:
            require_count(entry_groups, 1, "entry_groups")
        with using_threads(self.threads):
            cohort = self._cohort(visits, subjects)
            predict: validation.Predict = partial(validation.predicted_risks, estimate)
            if folds:
                predict = Folds(estimate, cohort, folds, seed).predict
            return list(validation.windows(estimate, cohort, horizons, predict, entry_groups))

    def accuracy(
        self,
        visits: Any = None,
        subjects: Any = None,
        *,
        landmark: ArrayLike,
        horizon: ArrayLike | None = None,
        after: ArrayLike | None = None,
        level: float = 0.95,
        entry_groups: int | None = None,
    ) -> pd.DataFrame:
        """Each cause's AUC and Brier score, for those at risk at a landmark.

        Subjects are at risk if they have entered by the landmark and are event-free after it. A
        case has the cause by the horizon, or on it. All others are controls, including those with
        another cause. On the fitted data the scores are optimistic: see `cross_validate`.

        Args:
            visits: As for `JointModel.fit`. By default, the fitted data.
            subjects: As for `JointModel.fit`, with exits and statuses.
            landmark: One or more times on the model's clock, which under `"reset"` is the time
                since entry.
            horizon: One or more times on that clock. Each is paired with every earlier landmark.
            after: In place of `horizon`: how long after each landmark.
            level: The intervals' coverage.
            entry_groups: Censoring is estimated within at most this many groups of entry times. By
                default it grows with the risk set. With 1, censoring must not depend on entry.

        Returns:
            A row for each `landmark`, `horizon`, `cause` and `measure`, which is `"auc"`, `"brier"`
            or `"null_brier"`: the score of giving everyone the same risk. Each has an `estimate`,
            `std_error`, `lower` and `upper`, and counts of those at risk (`n`), of `cases`, and of
            those `censored` before the horizon. Where a value is missing, `note` says why.

        Raises:
            DataError: If no landmark has anyone at risk and followed to one of its horizons.
        """
        z = critical_value(level)
        found = self._windows(visits, subjects, (landmark, horizon, after), entry_groups)
        return validation.accuracy_table(found, self.causes, z)

    def calibration(
        self,
        visits: Any = None,
        subjects: Any = None,
        *,
        landmark: float,
        horizon: float | None = None,
        after: float | None = None,
        groups: int = 10,
        level: float = 0.95,
        entry_groups: int | None = None,
    ) -> pd.DataFrame:
        """Predicted against observed risk, in groups of rising predicted risk.

        Other arguments are those of `accuracy`, for one landmark and one horizon.

        Args:
            groups: How many groups of equal weight to make. Ties can leave fewer.

        Returns:
            A row for each `cause` and `group`, counted from 1, with its size `n`, its mean
            `predicted` risk, and its `observed` risk between `lower` and `upper`. The last three
            are missing for a group whose follow-up ends in censoring before the horizon.

        Raises:
            DataError: If nobody is at risk at the landmark, or followed to the horizon.
        """
        z = critical_value(level)
        require_count(groups, 1, "groups")
        if sum(map(len, landmarks.pairs(landmark, horizon, after).values())) > 1:
            raise ModelError("Calibration takes one landmark and one horizon.")
        (window,) = self._windows(visits, subjects, (landmark, horizon, after), entry_groups)
        return validation.calibration_table(window, self.causes, groups, z)

    def cross_validate(
        self,
        visits: Any = None,
        subjects: Any = None,
        *,
        landmark: ArrayLike,
        horizon: ArrayLike | None = None,
        after: ArrayLike | None = None,
        folds: int = 5,
        seed: int | None = 0,
        level: float = 0.95,
        entry_groups: int | None = None,
    ) -> pd.DataFrame:
        """The table of `accuracy`, with each subject predicted by a fit to the other folds.

        Refits keep this fit's knots, levels and held parameters. Other arguments are `accuracy`'s.

        Args:
            folds: How many parts to deal the subjects into. A cluster stays in one part.
            seed: The seed of the deal.

        Raises:
            ModelError: If a refit fails or does not converge.
        """
        z = critical_value(level)
        require_count(folds, 2, "folds")
        require_count(seed or 0, 0, "seed")
        times = (landmark, horizon, after)
        found = self._windows(visits, subjects, times, entry_groups, folds, seed)
        return validation.accuracy_table(found, self.causes, z)
