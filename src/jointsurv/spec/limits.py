"""The largest inputs accepted. docs/limits.md states them."""

from jointsurv.errors import ModelError

FORMULA_CHARACTERS = 20_000
FORMULA_TERMS = 1_000
BASIS_COLUMNS = 100
CAUSES = 30
LEVELS = 1_000
MASS_POINTS = 50
PARAMETERS = 2_000
RANDOM_EFFECTS = 60
ROWS = 2_000_000_000
ROWS_A_SUBJECT = 50_000


def require(count: float, limit: int, what: str, error: type[ValueError] = ModelError) -> None:
    """Refuse a count past its limit."""
    if count > limit:
        raise error(f"Too many {what}: {count:,.0f}, and the limit is {limit:,}.")
