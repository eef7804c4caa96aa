"""The forms that `events=` takes, as tables and columns of dates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from jointsurv.data.options import DataOptions
from jointsurv.errors import DataError, ModelError, listing
from jointsurv.spec.model import Specification, label

# A table; or by recurrent process or state entered, a table or the subjects' columns of dates.
Events = Any


def _columns(source: Any) -> tuple[str, ...]:
    """The names in a source that is a column or a list of them. A table has none."""
    names = [source] if isinstance(source, str) else source
    is_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return tuple(names) if is_list else ()


def _names(spec: Specification) -> list[str]:
    return [*spec.histories.recorded, *spec.histories.states]


def _by_name(spec: Specification, events: Events) -> dict[str | None, Any]:
    if events is None:
        return {}
    if not (names := _names(spec)):
        raise ModelError("events= is for recurrent processes and states, and the model has none.")
    if _columns(events):
        if len(names) > 1:
            raise ModelError(f"events= must say whose dates those are: one of {listing(names)}.")
        return {names[0]: events}
    # A dictionary of columns is a table.
    if not isinstance(events, Mapping) or {spec.id_column, spec.time} <= events.keys():
        return {None: events}
    if unknown := [name for name in map(label, events) if name not in names]:
        raise ModelError(f"events= names '{unknown[0]}'. It takes {listing(names)}.")
    return {label(name): source for name, source in events.items()}


def table_name(key: str | None) -> str:
    """What messages call one of the tables."""
    return "events" if key is None else f"events ({key})"


@dataclass(frozen=True)
class Sources:
    """What `events=` gives, by recurrent process or state entered."""

    tables: dict[str | None, Any]  # The key None stands for one table of everything.
    dates: dict[str, tuple[str, ...]]  # Columns of the subjects' table.

    @classmethod
    def of(cls, spec: Specification, events: Events) -> "Sources":
        if isinstance(events, cls):
            return events
        given = _by_name(spec, events)
        dates = {name: found for name in given if name and (found := _columns(given[name]))}
        return cls({name: table for name, table in given.items() if name not in dates}, dates)

    @property
    def date_columns(self) -> list[str]:
        return [column for columns in self.dates.values() for column in columns]


def noting_sources(spec: Specification, options: DataOptions, events: Events) -> DataOptions:
    """The options, with a record of which events came through `events=`."""
    sources = Sources.of(spec, events)
    in_tables = _names(spec) if None in sources.tables else filter(None, sources.tables)
    given = dict.fromkeys(in_tables, ()) | sources.dates
    return replace(options, given_events=given or None)


def as_fitted(spec: Specification, options: DataOptions, events: Events) -> Sources:
    """The sources for other data, whose histories must not pass for empty by an oversight.

    With no `events`, the columns of dates that the fit read are read again.
    """
    fitted = options.given_events or {}
    sources = Sources.of(spec, events)
    if events is None:
        sources = Sources({}, {name: columns for name, columns in fitted.items() if columns})
    # Beside any other source, statuses may give a state.
    needed = [name for name in fitted if events is None or name in spec.histories.recorded]
    absent = [name for name in needed if name not in sources.tables | sources.dates]
    if absent and None not in sources.tables:
        raise DataError(
            f"This fit was given the events of {listing(absent)} apart from the statuses. Pass "
            "events= with these data too, as a table with no rows if there is nothing to add."
        )
    return sources
