"""What the user has said about reading the tables."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from jointsurv.errors import ModelError, listing

DROPS = (
    "missing_covariates",
    "missing_times",
    "exit_not_after_entry",
    "entry_before_origin",
    "visits_after_exit",
    "unknown_ids",
    "events_outside_follow_up",
)


@dataclass(frozen=True)
class DataOptions:
    """How the tables are to be read. `JointModel.fit` documents each."""

    weights: str | None = None
    cluster: str | None = None
    drop: Collection[str] = ()
    allow_early_visits: bool = False
    # By process or state that `events=` gave: its columns of dates, or none if a table gave it.
    given_events: Mapping[str, tuple[str, ...]] | None = None

    def __post_init__(self) -> None:
        is_several = isinstance(self.drop, Iterable) and not isinstance(self.drop, str)
        drop = tuple(self.drop) if is_several else (self.drop,) if self.drop else ()
        object.__setattr__(self, "drop", drop)
        if unknown := [reason for reason in drop if reason not in DROPS]:
            raise ModelError(f"Cannot drop {listing(unknown)}. Choose from {', '.join(DROPS)}.")
        if not all(isinstance(name, str | None) for name in (self.weights, self.cluster)):
            raise ModelError("weights and cluster each name a column of the subjects table.")
