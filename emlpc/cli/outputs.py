"""`--outputs`, which cuts a model down to some of its outputs."""

from argparse import ArgumentParser, Namespace

from emlpc.cli.options import names
from emlpc.model import Model


def add_outputs_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--outputs", metavar="A,B,...", type=names, help="compute only these outputs")


def chosen_outputs(model: Model, args: Namespace) -> Model:
    if args.outputs is None:
        return model
    if unknown := [name for name in args.outputs if name not in model.outputs]:
        args.parser.error(f"--outputs names {unknown[0]!r}, but {model.name} has {', '.join(model.outputs)}")
    if model.network.time_step is not None:
        args.parser.error(
            "--outputs cannot cut a model that was trained with --ode: a rollout needs them all"
        )
    return model.only(*args.outputs)
