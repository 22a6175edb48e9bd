"""Solve for the invariants of one representation."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from emlpc.algebra.reps.rep import Rep
from emlpc.bases import SOLVERS, Basis
from emlpc.cli.options import add_json_flag, add_source_flags, print_json
from emlpc.cli.solve_bar import solve_bar
from emlpc.elaborate import evaluate_rep
from emlpc.syntax import parse_expression, read_source, text_source, tree
from emlpc.system.extras import require_extra
from emlpc.system.files import atomic_file

PICTURES = (".png", ".svg", ".pdf")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("group", metavar="GROUP", help='an expression, such as "SO(3)"')
    parser.add_argument("rep", metavar="REP", help='such as "V**4"; "A >> B" gives the maps from A to B')
    parser.add_argument("--with", dest="file", metavar="FILE", help="declarations that GROUP and REP may use")
    parser.add_argument(
        "--solver", choices=SOLVERS, default="auto", help="auto goes by the group's structure"
    )
    parser.add_argument("-o", dest="output", metavar="Q.npy", type=Path, help="write the basis, as columns")
    parser.add_argument("--plot", metavar="P.png", type=Path, help="draw which entries share a weight")
    add_json_flag(parser)
    add_source_flags(parser, model=False)


def run(args: Namespace) -> int:
    if args.output and args.output.suffix.lower() != ".npy":
        args.parser.error(f"-o writes a NumPy array, so its name must end in .npy: {args.output}")
    if args.plot:
        if args.plot.suffix.lower() not in PICTURES:
            args.parser.error(f"the name for --plot must end in {', '.join(PICTURES)}: {args.plot}")
        require_extra("matplotlib", "plot")
    source = read_source(args.file) if args.file else None
    evaluate = partial(
        evaluate_rep, args.group, source=source, defines=dict(args.defines), include=args.include
    )
    with solve_bar():
        basis = Basis(evaluate(args.rep), args.solver)
        if args.output:
            columns = np.ascontiguousarray(basis.dense())
            with atomic_file(args.output) as temporary, temporary.open("wb") as file:
                np.save(file, columns)
        if args.plot:
            from emlpc.cli.basis_plot import draw

            figure = draw(basis, _sides(args.rep, evaluate), f"{args.rep} under {args.group}")
            with atomic_file(args.plot) as temporary:
                figure.savefig(temporary, dpi=130)

    if args.json:
        print_json({name: getattr(basis, name) for name in ("size", "dimension", "residual", "solver")})
    else:
        field = " (complex)" * any(summand.is_complex for _, summand in basis.rep.terms)
        print(f"size       {basis.size:,}\ndimension  {basis.dimension:,}{field}")
        print(f"residual   {basis.residual:.1e}\nsolver     {basis.solver}")
    return 0


def _sides(spelling: str, evaluate: Callable[[str], Rep]) -> tuple[Rep, Rep] | None:
    """A and B, if the rep is written `A >> B`."""
    expression = parse_expression(text_source("<rep>", spelling))
    while isinstance(expression, tree.Parenthesised):
        expression = expression.inner
    if not isinstance(expression, tree.Chain) or expression.operators[0].text != ">>":
        return None
    source, target = (evaluate(operand.span.text) for operand in expression.operands)
    return source, target
