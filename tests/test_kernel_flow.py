"""The kernel's flow among states: a closed form, and input that is wrong."""

from dataclasses import replace

import numpy as np
import pytest

from jointsurv import kernel
from jointsurv.kernel import ONE, Channel, Entry, Flow, Loading, Problem, Structure, Table

# One subject, with two cells in which to leave state 0 for 1 or 2. Both log hazards are z.
CELLS = Table(np.array([0, 2]), np.array([0.02, 0.04]), np.empty((0, 2)))
FIVE_ROWS = Table(np.array([0, 5]), np.ones(5), np.ones((1, 5)))
FLOW = Flow(3, np.array([[0, 1, ONE], [0, 2, ONE]]), np.array([[1.0, 0, 0]]), 0, np.ones(1))
PROBLEM = Problem(
    Structure(
        n_multipliers=0,
        loadings=(Loading(0, 1),),
        entries=(Entry(0, effect=0), Entry(1, effect=0)),
        channels=(Channel("exp", 0, (ONE,), future=True),) * 2,
    ),
    np.empty((1, 0)),
    [CELLS, FIVE_ROWS],
    panel_integrals=np.ones((1, 1)),
    flow=FLOW,
)


def test_constant_hazards_give_exponential_chances():
    changes = kernel.integrate(PROBLEM, np.zeros(1)).panel_risks
    left = 1 - np.exp(-2 * np.cumsum(CELLS.weights))
    np.testing.assert_allclose(changes.cumsum(axis=0), np.outer(left, [-1, 0.5, 0.5]), atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_states": 0}, "number of states"),
        ({"n_states": 4}, "number of states"),
        ({"start": np.ones((1, 1000))}, "number of states"),
        ({"start": np.ones((2, 3))}, "start must have shape"),
        ({"moves": FLOW.moves[:1]}, "moves must have shape"),
        ({"moves": np.array([[-1, 1, ONE], [0, 2, ONE]])}, "move is out of range"),
        ({"moves": np.array([[0, 3, ONE], [0, 2, ONE]])}, "move is out of range"),
        ({"moves": np.array([[0, 1, 0], [0, 2, 0]])}, "move is out of range"),
        ({"moves": np.array([[0, 1, 0], [0, 2, ONE]]), "table": 1}, "columns, or none"),
        ({"moves": np.array([[0, 1, 0], [0, 2, 0]]), "table": 1}, "wrong number of rows"),
        ({"table": 2}, "table is missing"),
        ({"table": -1}, "table is missing"),
        ({"arrival_weights": np.ones((1, 1))}, "weights must have shape"),
    ],
)
def test_a_wrong_flow_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        kernel.integrate(replace(PROBLEM, flow=FLOW._replace(**changes)), np.zeros(1))


def test_a_flow_needs_panels_of_one_row():
    with pytest.raises(ValueError, match="panels of one row"):
        kernel.integrate(replace(PROBLEM, panel_integrals=np.eye(2)), np.zeros(1))
