"""A subcommand that makes one of several things, each by a function of a stored fit."""

from argparse import Action, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jointsurv.cli import inputs, outputs
from jointsurv.cli.options import OPTIONS, as_arguments, flag, landmark_columns


class Choice(NamedTuple):
    """The name of the function that makes it, what it holds, and that function's options."""

    method: str
    holds: str
    options: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    needs_data: bool = True
    reads_data: bool = True


class _Once(Action):
    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, _: Any = None
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{self.option_strings[0]} is given twice")
        setattr(namespace, self.dest, values)


@dataclass(frozen=True)
class Menu:
    """The first choice is the default. `selector` is the flag that picks another."""

    tables: Mapping[str, Choice]
    selector: str = "table"

    @property
    def _options(self) -> list[str]:
        used = {name for c in self.tables.values() for name in (*c.required, *c.options)}
        return [name for name in OPTIONS if name in used]

    def bare_parser(self, subparsers: Any, name: str, help: str, usage: str) -> ArgumentParser:
        """With no flags yet for the fit, the data or the output."""
        lines = [f"{help.capitalize()}. The first {flag(self.selector)} is the default:", ""]
        for table, choice in self.tables.items():
            flags = [*map(flag, choice.required), *(f"[{flag(o)}]" for o in choice.options)]
            lines += [f"  {table:22}{choice.holds}", *[f"{'':26}{' '.join(flags)}"] * bool(flags)]
        parser: ArgumentParser = subparsers.add_parser(
            name,
            help=help,
            usage=f"%(prog)s {usage} [{flag(self.selector)} NAME] [options]",
            description="\n".join(lines),
            formatter_class=RawDescriptionHelpFormatter,
        )
        parser.add_argument(
            flag(self.selector), choices=self.tables, action=_Once, metavar="NAME", help="see above"
        )
        for option in self._options:
            parser.add_argument(flag(option), **{"action": _Once, **OPTIONS[option]})
        return parser

    def add_parser(self, subparsers: Any, name: str, help: str, usage: str) -> ArgumentParser:
        parser = self.bare_parser(
            subparsers, name, help, f"FIT --visits FILE --subjects FILE {usage}"
        )
        outputs.add_output_flag(parser)
        inputs.add_stored_fit(parser)
        return parser

    def name(self, arguments: Namespace) -> str:
        return str(getattr(arguments, self.selector) or next(iter(self.tables)))

    def chosen(self, arguments: Namespace) -> tuple[Choice, dict[str, Any]]:
        """The choice, and the arguments given for it. One that it would not use is refused."""
        from jointsurv.errors import ModelError

        name = self.name(arguments)
        choice = self.tables[name]
        given = {o: value for o in self._options if (value := getattr(arguments, o)) is not None}
        picked = f"{flag(self.selector)} {name}"
        if unused := [o for o in given if o not in choice.options + choice.required]:
            raise ModelError(f"{picked} does not take {flag(unused[0])}.")
        if absent := [o for o in choice.required if o not in given]:
            raise ModelError(f"{picked} needs {flag(absent[0])}.")
        return choice, as_arguments(given)

    def loaded(self, arguments: Namespace) -> tuple[Any, str, dict[str, Any]]:
        """The fit, the chosen function's name, and its arguments, with the data among them."""
        choice, given = self.chosen(arguments)
        if not (choice.reads_data and (choice.needs_data or inputs.names_data(arguments))):
            return inputs.load_fit(arguments), choice.method, given
        fit, data = inputs.load_with_data(arguments, landmark_columns(given))
        return fit, choice.method, given | data

    def write(self, arguments: Namespace) -> None:
        """Write the table that the chosen method of the fit returns."""
        fit, method, given = self.loaded(arguments)
        outputs.write_table(inputs.call(getattr(fit, method), **given), arguments.output)
