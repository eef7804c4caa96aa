"""Every Python example in the README and the manual runs, a page at a time."""

import re
from pathlib import Path

import matplotlib.pyplot
import pytest

import jointsurv as js

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(p.read_text("utf-8"))
]


@pytest.mark.filterwarnings("error::jointsurv.errors.ConvergenceWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(example, page.name, "exec"), namespace)
    assert len(namespace) > 2
    matplotlib.pyplot.close("all")


def test_the_reference_covers_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in js.__all__ if f"::: jointsurv.{name}\n" not in reference] == []


def test_the_reference_covers_every_method_of_a_fit():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    listed = set(", ".join(re.findall(r"members: \[(.*)\]", reference)).split(", "))
    functions = [getattr(member, "fget", member) for member in vars(js.Fit).values()]
    borrowed = [f for f in functions if getattr(f, "__module__", "").startswith("jointsurv.fit.")]
    assert listed == {function.__name__ for function in borrowed}
