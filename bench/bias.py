"""Draw the README's picture: the mean trajectory that each treatment of entry estimates.

python bench/bias.py docs/images/bias.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from workloads import case

LINES = {
    "entrants": ("With the denominator (the default)", "#0072b2"),
    "source": ("Without it, as JM and JMbayes2 fit", "#d55e00"),
    "ignore": ("Ignoring delayed entry", "#e69f00"),
}


def main() -> None:
    workload = case("late-entry")
    table = workload.model.compare_entry(*workload.simulate(50_000))
    figure, times = Figure((7, 3.4), layout="constrained"), np.array([0, 15])
    axes, truth = figure.subplots(), workload.params["y"]
    axes.axvspan(*workload.design["entry"], color="0.94", label="When people enter")
    axes.plot(
        times,
        truth["Intercept"] + truth["t"] * times,
        "k--",
        zorder=3,
        label=f"Truth: slope {truth['t']:.2f}",
    )
    for handling, (label, colour) in LINES.items():
        intercept, slope = table[handling].estimate["y"][["Intercept", "t"]]
        axes.plot(
            times,
            intercept + slope * times,
            color=colour,
            linewidth=2.5,
            label=f"{label}: {slope:.2f}",
        )
    axes.set(
        xlabel="Time since the origin", ylabel="The marker's mean in the population", xlim=times
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", fontsize=9)
    figure.savefig(sys.argv[1], dpi=110)


if __name__ == "__main__":
    main()
