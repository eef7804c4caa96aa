"""The largest inputs accepted. docs/limits.md states them."""

from jointsurv.errors import ModelError

FORMULA_CHARACTERS = 20_000
FORMULA_TERMS = 1_000
BASIS_COLUMNS = 100
CAUSES = 30
INTERVALS = 3
CLASSES = 20
LEVELS = 1_000
MARKERS = 100
MASS_POINTS = 50
NESTING = 100
PARAMETERS = 2_000
RANDOM_EFFECTS = 60
ROWS = 2_000_000_000
ROWS_A_SUBJECT = 50_000
SIMULATED_EVENTS = 2_000
STEPS_IN_TIME = 10_000


def require(count: float, limit: int, what: str, error: type[ValueError] = ModelError) -> None:
    """Refuse a count past its limit."""
    if count > limit:
        shown = f"{count:,.0f}" if count < 1e15 else "over 10^15"
        raise error(f"Too many {what}: {shown}, and the limit is {limit:,}.")
