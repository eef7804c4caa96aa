"""What a fit predicts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jointsurv.arrays import Floats
from jointsurv.data.cohort import Cohort
from jointsurv.errors import ModelError, listing
from jointsurv.estimation.inference import critical_value
from jointsurv.fit.base import Estimates
from jointsurv.prediction import forecasts, histories, incidence, landmarks, posterior, risk
from jointsurv.prediction.landmarks import Landmark
from jointsurv.threads import using_threads


def require_count(value: Any, least: int, name: str) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise ModelError(f"{name} must be a whole number, at least {least}, not {value!r}.")


def _tidy(
    known: Cohort,
    grid: Floats,
    name: str,
    labels: Sequence[str],
    values: Floats,
    columns: Sequence[str],
) -> pd.DataFrame:
    """`values` is subjects by times by labels by columns."""
    count, n_times, n_labels = values.shape[:3]
    keys = {
        "id": known.ids.repeat(n_times * n_labels),
        "time": grid.repeat(n_labels),
        name: pd.Index(labels)[np.tile(np.arange(n_labels), count * n_times)],
    }
    found = {column: values[..., k].ravel() for k, column in enumerate(columns[: values.shape[3]])}
    return pd.DataFrame(keys | found, copy=False)


class Predictions(Estimates):
    def _risks(
        self,
        visits: Any,
        subjects: Any,
        landmark: Landmark,
        times: ArrayLike | None,
        after: ArrayLike | None,
        level: float | None,
        draws: int,
        seed: int | None,
    ) -> tuple[Cohort, Floats, Floats]:
        estimate, sampled, quantiles = self._usable("predictions"), None, None
        if level is not None:
            critical_value(level)
            require_count(draws, 2, "draws")
            require_count(seed or 0, 0, "seed")
            sampled = risk.parameter_draws(estimate, draws, seed)
            quantiles = np.array([1 - level, 1 + level]) / 2
        with using_threads(self.threads):
            known = histories.history(self.model, visits, subjects, landmark)
            grid = landmarks.time_grid(known, times, after)
            return (
                known,
                grid,
                risk.risks(estimate, known, landmarks.horizons(known, grid), sampled, quantiles),
            )

    def predict_risk(
        self,
        visits: Any,
        subjects: Any = None,
        *,
        landmark: Landmark,
        times: ArrayLike | None = None,
        after: ArrayLike | None = None,
        level: float | None = None,
        draws: int = 200,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """The chance of each cause by each time, for someone event-free at the landmark.

        Only rows up to the landmark are read, and subjects need no exit or status. A covariate that
        changes keeps its value at the landmark. Returns `id`, `time`,
        `cause` and `risk`, and with `level`, `lower` and `upper`.

        Args:
            visits: As for `JointModel.fit`. None if there are none.
            subjects: Whom to predict for. Other people's visits are passed over.
            landmark: A number, a column of `subjects`, or a Series or dict by id.
            times: When to predict for, on the clock of entry and exit.
            after: In place of `times`: how long after each subject's landmark.
            level: For intervals that reflect the uncertainty in the parameters, such as 0.95.
            draws: How many parameter vectors those intervals are made from.
            seed: The seed of those draws.
        """
        known, grid, found = self._risks(
            visits, subjects, landmark, times, after, level, draws, seed
        )
        return _tidy(
            known, grid, "cause", self.causes, found[:, :, :-1], ["risk", "lower", "upper"]
        )

    def predict_survival(
        self,
        visits: Any,
        subjects: Any = None,
        *,
        landmark: Landmark,
        times: ArrayLike | None = None,
        after: ArrayLike | None = None,
        level: float | None = None,
        draws: int = 200,
        seed: int | None = 0,
    ) -> pd.DataFrame:
        """The chance of staying event-free, which with every cause's risk sums to 1.

        Arguments are those of `predict_risk`. Returns `id`, `time` and `survival`, and with
        `level`, `lower` and `upper`.
        """
        known, grid, found = self._risks(
            visits, subjects, landmark, times, after, level, draws, seed
        )
        return _tidy(
            known, grid, "cause", [""], found[:, :, -1:], ["survival", "lower", "upper"]
        ).drop(columns="cause")

    def predict_markers(
        self,
        visits: Any,
        subjects: Any = None,
        *,
        landmark: Landmark,
        times: ArrayLike | None = None,
        after: ArrayLike | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each marker's expected value at each time, given what is known at the landmark.

        Values are on the scale of the formula's response, at an offset of zero. An ordinal marker's
        levels count from 0 if they are not numbers. `lower` and `upper` bound the subject's true
        `mean`, and `observed_lower` and `observed_upper` bound a new measurement. `link_mean` and
        `link_sd` describe the trajectory on the link scale. Times may precede the landmark.
        """
        estimate = self._usable("predictions")
        critical_value(level)
        if not estimate.layout.markers:
            raise ModelError("This model has no markers.")
        with using_threads(self.threads):
            known = histories.history(self.model, visits, subjects, landmark)
            grid = landmarks.time_grid(known, times, after)
            found = forecasts.forecasts(estimate, known, grid - known.shift[:, None], level)
        names = [marker.name for marker in estimate.layout.markers]
        return _tidy(known, grid, "marker", names, np.swapaxes(found, 1, 2), forecasts.COLUMNS)

    def _posterior(
        self, visits: Any, subjects: Any, landmark: Landmark, given: posterior.Given
    ) -> tuple[Cohort, Floats]:
        estimate = self._usable("random effects")
        if given not in ("data", "entry") or (given == "entry" and landmark is not None):
            raise ModelError('given must be "data", or "entry" with no landmark.')
        with using_threads(self.threads):
            if landmark is None:
                cohort = self._cohort(visits, subjects)
            else:
                cohort = histories.history(self.model, visits, subjects, landmark)
            return cohort, posterior.random_effects(estimate, cohort, given)

    def random_effects(
        self,
        visits: Any = None,
        subjects: Any = None,
        *,
        landmark: Landmark = None,
        given: posterior.Given = "data",
    ) -> pd.DataFrame:
        """Each subject's random effects: `id`, `effect`, and their posterior `mean` and `sd`.

        They are conditional on all of a subject's data, or on what is known at a `landmark`. With
        `given="entry"` they are conditional only on survival to entry: the entrant distribution.
        """
        cohort, found = self._posterior(visits, subjects, landmark, given)
        names = self._estimate.layout.random_names
        mean, sd = found[:, : len(names)], found[:, len(names) : 2 * len(names)]
        keys = {"id": cohort.ids.repeat(len(names)), "effect": names * len(cohort)}
        return pd.DataFrame(keys | {"mean": mean.ravel(), "sd": sd.ravel()})

    def mass_point_weights(
        self,
        visits: Any = None,
        subjects: Any = None,
        *,
        landmark: Landmark = None,
        given: posterior.Given = "data",
    ) -> pd.DataFrame:
        """Each subject's chance of being at each mass point: `id`, `point`, `weight`.

        Arguments are those of `random_effects`, so `given="entry"` gives the entrant weights.
        """
        if not (count := self.model.n_mass_points):
            raise ModelError("This model has no mass points.")
        cohort, found = self._posterior(visits, subjects, landmark, given)
        keys = {"id": cohort.ids.repeat(count), "point": np.tile(np.arange(count), len(cohort))}
        return pd.DataFrame(keys | {"weight": found[:, -count:].ravel()})

    def cumulative_incidence(
        self,
        times: ArrayLike,
        *,
        start: float | None = None,
        at: Mapping[str, Any] | None = None,
        visits: Any = None,
        subjects: Any = None,
    ) -> pd.DataFrame:
        """A population's cumulative incidence: `time`, `cause`, `risk`, and event-free `survival`.

        It is the mean, over the subjects' covariates, of the risk for someone with those covariates
        who is event-free at `start` and whose markers are unknown.

        Args:
            times: On the model's clock, which under `"reset"` is the time since entry.
            start: By default, the origin.
            at: Covariate values to give everyone, which standardises the curve over the rest.
            visits: Needed only for covariates that `subjects` lacks. Markers are not read.
            subjects: Whose covariates to average over. By default, the fitted subjects. None are
                needed if `at` sets every covariate, or there is no covariate.
        """
        estimate, grid = self._usable("incidence curves"), landmarks.sorted_times(times)
        at = {} if at is None else at
        if not isinstance(at, Mapping):
            raise ModelError("at must be a dict of covariates' values.")
        with using_threads(self.threads):
            if not (free := [n for n in self.model.hazard_covariates if n not in at]):
                cohort = incidence.anyone(self.model)
            elif visits is not None or subjects is not None:
                cohort = incidence.population(estimate, visits, subjects, at)
            elif self._fitted_cohort is not None:
                cohort = self._fitted_cohort
            else:
                raise ModelError(
                    f"This fit holds no data. Pass subjects= to average over {listing(free)}, or "
                    "give values with at=."
                )
            start = cohort.origin if start is None else start
            found = incidence.incidence(estimate, cohort, start, grid, at)
        count = len(self.causes)
        keys = {"time": grid.repeat(count), "cause": self.causes * len(grid)}
        return pd.DataFrame(
            keys | {"risk": found[:, :-1].ravel(), "survival": found[:, -1].repeat(count)}
        )
