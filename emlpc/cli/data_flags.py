"""The flags that say how data is read, which `train` and `predict` share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from math import isfinite

from emlpc.cli.options import assignment, names


def add_data_flags(parser: ArgumentParser, training: bool) -> None:
    """`args.types` is a list of symbols, and `args.scale` a list of (key, factor) pairs."""
    add = parser.add_argument_group("data").add_argument
    text = "the columns, arrays or keys that hold an input or output"
    add("--columns", metavar="NAME=A,B,...", type=assignment, action="append", default=[], help=text)
    text = "in a CSV file with a row for each element, the column that names its sample"
    add("--sample", metavar="COLUMN", help=text)
    text = "the elements of a LAMMPS file's numeric types"
    add("--types", metavar="W,H,...", type=names, default=[], help=text)
    text = "multiply that key's data as it is read"
    add("--scale", metavar="KEY=X", type=_factor, action="append", default=[], help=text)
    if training:
        add("--weights", metavar="KEY", help="a factor on each sample's loss (default `config_weight`)")
        add(
            "--by", metavar="KEY", help="report the errors for each value of this key (default `config_type`)"
        )


def chosen_columns(args: Namespace) -> dict[str, list[str]]:
    return {name: names(text) for name, text in args.columns}


def _factor(text: str) -> tuple[str, float]:
    key, value = assignment(text)
    with suppress(ValueError):
        if (factor := float(value)) and isfinite(factor):
            return key, factor
    raise ArgumentTypeError(f"expected a number other than 0, but found {value!r}")
