"""A subcommand that writes one of several tables, each made by a method of a stored fit."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jointsurv.cli import inputs, outputs


class Choice(NamedTuple):
    """A table: the fit's method that makes it, what it holds, and that method's options."""

    method: str
    holds: str
    options: tuple[str, ...] = ()
    required: tuple[str, ...] = ()


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


@dataclass(frozen=True)
class Menu:
    """The first table is the default. `options` has each flag's settings for argparse."""

    tables: Mapping[str, Choice]
    options: Mapping[str, Mapping[str, Any]]

    def add_parser(self, subparsers: Any, name: str, help: str, usage: str) -> ArgumentParser:
        lines = [f"{help.capitalize()}. The tables, of which the first is the default:", ""]
        for table, choice in self.tables.items():
            flags = [*map(_flag, choice.required), *(f"[{_flag(o)}]" for o in choice.options)]
            lines += [f"  {table:22}{choice.holds}", *[f"{'':26}{' '.join(flags)}"] * bool(flags)]
        parser: ArgumentParser = subparsers.add_parser(
            name,
            help=help,
            usage=f"%(prog)s FIT --visits FILE --subjects FILE {usage} [--table NAME] [options]",
            description="\n".join(lines),
            formatter_class=RawDescriptionHelpFormatter,
        )
        first = next(iter(self.tables))
        parser.add_argument(
            "--table", choices=self.tables, default=first, metavar="NAME", help="one of those above"
        )
        for option, settings in self.options.items():
            parser.add_argument(_flag(option), **{"type": float, **settings})
        outputs.add_output_flag(parser)
        inputs.add_stored_fit(parser)
        return parser

    def chosen(self, arguments: Namespace) -> tuple[str, dict[str, Any]]:
        """The method, and the options given for it. One that it would not use is refused."""
        from jointsurv.errors import ModelError

        choice = self.tables[arguments.table]
        given = {o: value for o in self.options if (value := getattr(arguments, o)) is not None}
        if unused := [o for o in given if o not in choice.options + choice.required]:
            raise ModelError(f"The table {arguments.table} does not take {_flag(unused[0])}.")
        if absent := [o for o in choice.required if o not in given]:
            raise ModelError(f"The table {arguments.table} needs {_flag(absent[0])}.")
        return choice.method, given
