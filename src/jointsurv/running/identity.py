"""What a checkpoint knows its work by, which must be the same in every version."""

from dataclasses import MISSING, fields
from typing import Any

# The settings and counts that the first checkpoints were known by.
_ALWAYS_COUNTED = """
    markers event time baseline knots origin time_unit family entry_handling covariance
    mass_points censored id backend tolerance se weights fixed start n_starts max_steps max_rank
    checkpoint progress cluster drop allow_early_visits
    subjects weight delayed without_visits visits visits_before_entry values missing_values
    events beyond_limits dropped checksums
""".split()  # noqa: SIM905


def counted_fields(holder: Any) -> dict[str, Any]:
    """A dataclass's fields. So that adding one strands no checkpoint, a later field counts only
    if it has a default and has been changed from it.
    """
    return {
        field.name: getattr(holder, field.name)
        for field in fields(holder)
        if field.name in _ALWAYS_COUNTED
        or (field.default is not MISSING and getattr(holder, field.name) != field.default)
    }
