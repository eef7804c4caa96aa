"""What a model says of event histories: states, recurrences, clocks and unseen transitions."""

import graphlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from jointsurv.errors import ModelError, listing
from jointsurv.spec import expressions, formula, translation

VISITS = "visits"  # The recurrent process that `informative_visits` makes.
CLOCKS = ("common", "reset")
_ARROW = "->"


class Transition(NamedTuple):
    source: str
    target: str


def _transition(label: str) -> Transition:
    states = [state.strip() for state in label.split(_ARROW)]
    if len(states) != 2 or not all(states) or states[0] == states[1]:
        raise ModelError(
            f"'{label}' is not a transition. In a multistate model each key of event= names two "
            "states, as in 'healthy -> ill'. For an event that leaves the state as it was, use "
            "recurrent=."
        )
    return Transition(*states)


def _texts(given: Any, argument: str, example: str) -> dict[str, str]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(isinstance(v, str) for v in given.values()):
        raise ModelError(f"{argument} must be a dictionary of text, such as {example}.")
    return dict(given)


@dataclass(frozen=True)
class Histories:
    transitions: dict[str, Transition]  # By label, as are the others. None for plain causes.
    recurrent: dict[str, str]  # Formulas.
    clocks: dict[str, str]
    last_seen: dict[str, str]  # Columns.
    has_visits: bool  # Whether one recurrent process is that of the visits.

    @classmethod
    def of(
        cls, event: Any, recurrent: Any, visits: Any, clock: Any, interval_censored: Any
    ) -> "Histories":
        """From the arguments of `JointModel`."""
        keys = list(event) if isinstance(event, Mapping) else []
        is_multistate = any(_ARROW in key for key in keys)
        recurrent = _texts(recurrent, "recurrent", '{"admission": "~ x + (1 | id)"}')
        if visits is not None and VISITS in recurrent:
            raise ModelError(f"informative_visits= makes the process '{VISITS}'. Rename yours.")
        return cls(
            {key: _transition(key) for key in keys if is_multistate},
            recurrent | ({} if visits is None else {VISITS: visits}),
            _texts(clock, "clock", '{"ill -> dead": "reset"}'),
            _texts(interval_censored, "interval_censored", '{"healthy -> ill": "last_healthy"}'),
            visits is not None,
        )

    def __bool__(self) -> bool:
        """Whether there is more to a history than a first event at a known time."""
        return bool(self.transitions or self.recurrent or self.last_seen)

    @cached_property
    def states(self) -> list[str]:
        """Everyone enters in the first."""
        return list(dict.fromkeys(state for pair in self.transitions.values() for state in pair))

    def ends(self, label: str) -> tuple[int, int]:
        """The places of a transition's two states. A plain cause leads from 0 to 1."""
        if not self.transitions:
            return 0, 1
        source, target = self.transitions[label]
        return self.states.index(source), self.states.index(target)

    def resets(self, label: str | None) -> bool:
        return self.clocks.get(label or "") == "reset"

    @property
    def recorded(self) -> list[str]:
        """The recurrent processes whose events the user gives."""
        return [name for name in self.recurrent if not (self.has_visits and name == VISITS)]

    def row_events(self, outcome: formula.Surv) -> dict[str, str]:
        """For recurrent formulas with a left side: what is 1 where a row stops at an event."""
        found = {}
        for name, text in self.recurrent.items():
            if not (left := formula.sides(text)[0]):
                continue
            if name not in self.recorded:
                raise ModelError("The formula of informative_visits= takes no left side.")
            found[name] = translation.expression(left)
            if expressions.function_name(expressions.parse(found[name])) == "Surv":
                own = formula.outcome(left)
                if (own.entry, own.exit) != (outcome.entry, outcome.exit):
                    raise ModelError(f"'{name}' must have the times of the event formula's Surv().")
                found[name] = own.status
        return found

    def check(self, causes: Collection[str], censored: str) -> None:
        """`causes` are those that any argument names."""
        for label, clock in self.clocks.items():
            if clock not in CLOCKS:
                raise ModelError(f"Unknown clock {clock!r}. Choose from {', '.join(CLOCKS)}.")
            if label not in self.transitions | self.recurrent:
                raise ModelError(f"clock= names '{label}', which is no transition or recurrence.")
        for name in self.recurrent:
            if not isinstance(self.recurrent[name], str):
                raise ModelError(f"The formula of '{name}' must be text.")
            if name in (*self.states, *self.transitions, censored):
                raise ModelError(f"The name '{name}' is taken. Rename the recurrent process.")
            if name in self.last_seen:
                raise ModelError(
                    f"'{name}' is recurrent, so it cannot be interval-censored. Model its counts "
                    'between visits as a marker, with family="poisson" and an offset.'
                )
        if self.transitions:
            self._check_graph(causes, censored)

    def _check_graph(self, causes: Collection[str], censored: str) -> None:
        pairs = list(self.transitions.values())
        if unknown := [label for label in causes if label not in self.transitions]:
            known = listing(f"'{label}'" for label in self.transitions)
            raise ModelError(f"'{unknown[0]}' is not one of the transitions: {known}.")
        if len(set(pairs)) < len(pairs):
            raise ModelError("Two keys of event= are the same transition.")
        if censored in (target for _, target in pairs):
            raise ModelError(f"'{censored}' is a state, so censored= must name another status.")
        reached = {self.states[0]}
        for _ in pairs:
            reached |= {target for source, target in pairs if source in reached}
        if cut_off := [state for state in self.states if state not in reached]:
            raise ModelError(
                f"Everyone enters in '{self.states[0]}', the first state of the first transition, "
                f"and no transition leads from there to '{cut_off[0]}'."
            )
        self._check_unseen([self.transitions[label] for label in self.last_seen], pairs)

    @staticmethod
    def _check_unseen(unseen: list[Transition], pairs: list[Transition]) -> None:
        order = graphlib.TopologicalSorter[str]()
        for source, target in unseen:
            order.add(target, source)
        try:
            order.prepare()
        except graphlib.CycleError:
            raise ModelError(
                "These interval-censored transitions form a loop, which anyone could have gone "
                "round unseen any number of times. Give one of them exact times."
            ) from None
        for first, middle in unseen:
            for last in (target for source, target in unseen if source == middle):
                for end in (target for source, target in pairs if source == first):
                    if (last, end) in pairs and end != middle and (middle, end) not in pairs:
                        raise ModelError(
                            f"'{first}' may have led unseen through '{middle}' and '{last}' to "
                            f"'{end}'. Add the transition '{middle} -> {end}'."
                        )
