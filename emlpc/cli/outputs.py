"""`--outputs`, which cuts a model down to some of its outputs, or to values that it names."""

from argparse import ArgumentParser, Namespace

from emlpc.cli.options import names
from emlpc.model import Model


def add_outputs_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--outputs", metavar="A,B,...", type=names, help="compute only these outputs or `let`s"
    )


def chosen_outputs(model: Model, args: Namespace) -> Model:
    if args.outputs is None:
        return model
    if model.network.time_step is not None and set(args.outputs) <= set(model.outputs):
        args.parser.error(
            "--outputs cannot cut a model that was trained with --ode: a rollout needs them all"
        )
    try:
        return model.only(*args.outputs)
    except ValueError as error:
        return args.parser.error(f"--outputs: {error}".replace("`only`", "it"))
