"""A fit as text. The same sections make its display in a notebook."""

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointsurv.arrays import Floats
from jointsurv.design.marker import MarkerModel
from jointsurv.design.process import Process
from jointsurv.diagnostics.flags import without_data
from jointsurv.errors import counted
from jointsurv.estimation.estimate import EntryCheck, Estimate, Flag
from jointsurv.estimation.inference import information_criteria, wald_table
from jointsurv.io.writers import number, p_value
from jointsurv.report import classes, guard

_WIDTH = 100
_STYLE = """
.jointsurv dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1.5em; }
.jointsurv dt, .jointsurv dd { margin: 0; width: auto; float: none; }
.jointsurv td, .jointsurv th { padding: 0.1em 0.7em; text-align: right; }
.jointsurv tbody th { text-align: left; }
"""


@dataclass(frozen=True)
class Section:
    title: str
    table: pd.DataFrame  # Of text.


def facts(estimate: Estimate) -> dict[str, str]:
    """What was fitted to whom, and how it went."""
    spec = estimate.layout.spec
    census = estimate.census
    origin = spec.origin if isinstance(spec.origin, str) else f"{spec.origin:g}"
    aic, bic = information_criteria(estimate)
    nouns = {process.label: process.exposure.noun for process in estimate.layout.processes}
    events = [f"{n:,} of {nouns[label]} {label}" for label, n in census.events.items() if n]
    found = {
        "Entry": f'"{spec.entry_handling}": {spec.entry.description}; origin {origin}',
        "Subjects": f"{census.subjects:,}, of whom {census.delayed:,} entered after the origin",
        "Events": f"{', '.join(events)}; {census.censored:,} censored",
    }
    if spec.parsed_markers:
        found["Subjects"] += f" and {census.without_visits:,} have no visits"
        missing = sum(
            census.missing_values[m.name] for m in spec.parsed_markers if not m.family.skips_zeros
        )
        found["Visits"] = (
            f"{census.visits:,}, of which {census.visits_before_entry:,} before entry; "
            f"{counted(missing, 'missing marker value')} skipped"
        )
    if not spec.has_events:
        del found["Entry"], found["Events"]
        found["Subjects"] = f"{census.subjects:,}, of whom {census.without_visits:,} have no visits"
        found["Visits"] = f"{census.visits:,}; {counted(missing, 'missing marker value')} skipped"
    if census.changing:
        each = (f"{name} in {counted(n, 'subject')}" for name, n in census.changing.items())
        found["Changing"] = f"{', '.join(each)}; each value holds until the next"
    if census.dropped:
        found["Dropped"] = ", ".join(
            f"{count:,} {what.replace('s (', ' (') if count == 1 else what}"
            for what, count in census.dropped.items()
        )
    if estimate.weights:
        found["Weights"] = f"{estimate.weights}, summing to {census.weight:,.6g}"
    if estimate.failure:
        return found
    if estimate.classes:
        found["Classes"] = classes.fact(estimate, estimate.classes)
    if verdict := guard.verdict(estimate):
        found["Entry check"] = verdict
    is_guarded = estimate.estimator == "guarded"
    is_robust = is_guarded or estimate.se == "robust"
    found["Std. errors"] = "robust (sandwich)" if is_robust else "from the observed information"
    if estimate.n_clusters:
        found["Std. errors"] += f", over {estimate.n_clusters:,} clusters"
    if not np.isnan(estimate.loglik):
        size = counted(estimate.n_free, "parameter")
        size += f" ({estimate.n_effective:.1f} effective)" * bool(estimate.smoothing)
        found["Log-likelihood"] = (
            f"{estimate.loglik:.3f} with {size}; AIC {aic:.1f}, BIC {bic:.1f}"
        ) + ". These describe the maximum, not the guarded estimates." * is_guarded
    shift = estimate.optimisation.quadrature_shift
    found["Converged"] = f"yes; finer quadrature moved no estimate over {shift:.1g} standard errors"
    if estimate.boundary:
        found["Boundary fit"] = (
            f"{'; '.join(estimate.boundary)}. Intervals for those random-effect parameters do not "
            "hold; the others do."
        )
    return found


def _marker_title(estimate: Estimate, marker: MarkerModel) -> str:
    census = estimate.census
    details = [
        marker.family.name,
        *marker.family.details,
        counted(census.values[marker.name], "value"),
    ]
    if marker.name in census.beyond_limits:
        details.append(f"{census.beyond_limits[marker.name]:,} at a detection limit")
    if marker.levels:
        details.append("levels " + " < ".join(marker.levels))
    return f"Marker {marker.name} ({', '.join(details)})"


def _cause_title(estimate: Estimate, cause: Process) -> str:
    origin = estimate.layout.spec.baseline_origin(cause.label)
    knots = [f"{knot + origin:.4g}" for knot in cause.baseline.knots]
    where = f", knots at {', '.join(knots)}" if knots else ""
    if (taken := estimate.df_taken(cause.label)) and not estimate.failure:
        free = set(range(cause.coefficients.start, cause.baselines[-1].stop)) - set(estimate.held)
        where += f", {len(free) - taken:.1f} effective degrees of freedom"
    where += ", on a clock that resets" * cause.exposure.resets
    title = f"{cause.exposure.noun.capitalize()} {cause.label}"
    events = counted(estimate.census.events.get(cause.label, 0), "event")
    return f"{title} ({events}, {cause.baseline.kind} baseline{where})"


def sections(estimate: Estimate, level: float) -> list[Section]:
    """A table for each marker, the random effects and each cause."""
    layout = estimate.layout
    numbers = wald_table(estimate, level).droplevel("part").rename_axis(None)
    held = np.isin(np.arange(len(numbers)), list(estimate.held))
    percent = f"{100 * level:g}%"

    def intervals(lower: Floats, upper: Floats) -> list[str]:
        return [f"({number(a)}, {number(b)})" for a, b in zip(lower, upper, strict=True)]

    table = pd.DataFrame({"estimate": numbers.estimate.map(number)})
    with np.errstate(over="ignore"):
        ratio, lower, upper = np.exp(numbers[["estimate", "lower", "upper"]].to_numpy().T)
    table["std. error"] = np.where(held, "fixed", numbers.std_error.map(number))
    table[f"{percent} interval"] = np.where(
        held, "", intervals(numbers.lower.to_numpy(), numbers.upper.to_numpy())
    )
    table["p"] = numbers.p_value.map(p_value).to_numpy()
    ratios = np.array(
        [f"{number(r)} {text}" for r, text in zip(ratio, intervals(lower, upper), strict=True)]
    )
    if estimate.failure:
        table = table[["estimate"]].set_axis(["last value"], axis=1)

    found = [
        Section(_marker_title(estimate, m), table.iloc[m.coefficients.start : m.own.stop])
        for m in layout.markers
    ]
    for name, scale in layout.scales.items():
        title = f"Variability of {name} (the log of its error's standard deviation)"
        found.append(Section(title, table.iloc[scale.coefficients]))
    if layout.effects.random:
        kind = layout.distribution.title
        found.append(Section(f"Random effects ({kind})", table.iloc[layout.random]))
    if layout.membership and layout.n_classes > 1:
        odds = table.iloc[layout.membership.places[1:].ravel()]
        found.append(Section("Membership (log odds against class 0)", odds))
    if estimate.classes and not estimate.failure:
        shares = classes.shares_table(estimate.classes).map("{:.1%}".format, na_action="ignore")
        found.append(
            Section(
                "Classes' shares", shares.fillna("").rename("class {}".format).rename_axis(None)
            )
        )
    for cause in layout.processes:
        part = table.iloc[cause.coefficients].copy()
        if not estimate.failure and cause.baselines[-1].stop < cause.coefficients.stop:
            is_ratio = np.arange(len(table)) >= cause.baselines[-1].stop
            part["hazard ratio"] = np.where(is_ratio & ~held, ratios, "")[cause.coefficients]
        found.append(Section(_cause_title(estimate, cause), part))
    if estimate.entry_check and estimate.estimator == "guarded":
        found.append(_both_estimates(estimate, estimate.entry_check))
    return found


def _both_estimates(estimate: Estimate, check: EntryCheck) -> Section:
    numbers = guard.side_by_side(estimate, check)
    text = numbers.map(number)
    table = pd.DataFrame()
    table["maximum (se)"] = text.likelihood + " (" + text.likelihood_std_error + ")"
    table["guarded (se)"] = text.guarded + " (" + text.guarded_std_error + ")"
    table["shift in se"] = numbers["shift"].map("{:+.1f}".format)
    table.index = pd.Index([f"{part}: {term}" for part, term in estimate.layout.parameters.names])
    return Section("The maximum of the likelihood beside the guarded estimates", table)


def _heading(estimate: Estimate) -> str:
    if estimate.failure:
        return f"NOT CONVERGED. The numbers below are not estimates. {estimate.failure}"
    if not estimate.layout.spec.has_events:
        return "Mixed model of longitudinal markers, with no event"
    guarded = ", with guarded estimates" if estimate.estimator == "guarded" else ""
    return f"Joint model of longitudinal markers and event times{guarded}"


def warnings_of(flags: Sequence[Flag]) -> list[tuple[str, str]]:
    """The flags that the heading and the facts have not told already."""
    told = ("not converged", "boundary fit")
    return [(flag.name.capitalize(), flag.message) for flag in flags if flag.name not in told]


def _facts_and_flags(estimate: Estimate, flags: Sequence[Flag] | None) -> list[tuple[str, str]]:
    raised = warnings_of(without_data(estimate) if flags is None else flags)
    found = [*facts(estimate).items(), *(("Flag", f"{name}. {text}") for name, text in raised)]
    if flags is None:
        found.append(("Flags", "This fit was stored without its flags. Pass its data to flags()."))
    return found


def summary_text(estimate: Estimate, flags: Sequence[Flag] | None, level: float) -> str:
    lines = [textwrap.fill(_heading(estimate), _WIDTH), ""]
    for name, fact in _facts_and_flags(estimate, flags):
        lines.append(
            textwrap.fill(fact, _WIDTH, initial_indent=f"{name:16}", subsequent_indent=" " * 16)
        )
    for section in sections(estimate, level):
        table = section.table
        widths = [2 + max(map(len, [name, *table[name]])) for name in table.columns]
        lines += [
            "",
            section.title,
            *map(str.rstrip, table.to_string(col_space=widths).splitlines()),
        ]
    return "\n".join(lines)


def summary_html(estimate: Estimate, flags: Sequence[Flag] | None, level: float = 0.95) -> str:
    """A fragment in which every label is escaped."""
    rows = (
        f"<dt>{name}</dt><dd>{html.escape(fact)}</dd>"
        for name, fact in _facts_and_flags(estimate, flags)
    )
    parts = [f"<p><strong>{html.escape(_heading(estimate))}</strong></p>", "<dl>", *rows, "</dl>"]
    for section in sections(estimate, level):
        parts += [f"<h4>{html.escape(section.title)}</h4>", section.table.to_html(border=0)]
    # The last two classes keep a notebook from reading dollar signs in labels as mathematics.
    opening = f'<div class="jointsurv tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>'
    return "\n".join([opening, *parts, "</div>"])
