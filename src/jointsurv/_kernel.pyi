from collections.abc import Callable, Sequence
from typing import Any

from jointsurv.arrays import Floats, Ints

MAX_RANK: int
MAX_GRID_RANK: int
MIN_SPHERE_RANK: int

class Structure:
    def __init__(
        self,
        n_multipliers: int,
        loadings: Sequence[tuple[int, int]],
        entries: Sequence[tuple[int, int, int, int]],
        channels: Sequence[tuple[str, int, Sequence[int], bool, bool]],
        gaussian_sizes: Sequence[int],
        known_rank: int | None,
        /,
    ) -> None: ...
    @property
    def n_parameters(self) -> int: ...
    @property
    def n_row_slots(self) -> int: ...
    @property
    def rank(self) -> int: ...

def instruction_sets() -> list[str]: ...
def integrate(
    structure: Structure,
    parameters: Floats,
    constants: Floats,
    linear: Floats | None,
    roots: Floats | None,
    tables: Sequence[tuple[Ints, Floats, Floats]],
    weights: Floats | None,
    rules: tuple[Ints, Ints, Floats, Floats],
    spheres: tuple[Floats, Floats, Ints, Ints, int] | None,
    panel_integrals: Floats | None,
    flow: tuple[int, Ints, Floats, int, Floats] | None,
    tolerance: float,
    max_nodes: float,
    gradient: bool,
    hessian: bool,
    scores: bool,
    factors: bool,
    row_means: bool,
    instruction_set: str,
    threads: int,
    poll: Callable[[], None],
) -> dict[str, Any]: ...
