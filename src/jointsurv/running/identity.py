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
# A default that has changed since counts as what it was.
_FIRST_DEFAULTS = {"max_rank": 8}


def counted_fields(holder: Any) -> dict[str, Any]:
    """A dataclass's fields. A later one counts only once it is changed from a default."""
    found = {}
    for field in fields(holder):
        value = getattr(holder, field.name)
        is_default = isinstance(value, type(field.default)) and value == field.default
        if field.name in _ALWAYS_COUNTED:
            found[field.name] = _FIRST_DEFAULTS.get(field.name, value) if is_default else value
        elif field.default is not MISSING and not is_default:
            found[field.name] = value
    return found
