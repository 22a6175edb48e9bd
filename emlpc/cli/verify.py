"""`emlpc verify`: the measured equivariance error of the emitted model."""

from argparse import ArgumentParser, Namespace

from emlpc.cli.options import add_json_flag, add_source_flags, print_json
from emlpc.cli.reading import read_model
from emlpc.diagnostics import Code, CompileError
from emlpc.tracing.trace import explained


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .emlp file (random weights), or a checkpoint")
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float64", help="default: float64")
    add_json_flag(parser)
    add_source_flags(parser)


def run(args: Namespace) -> int:
    model, trained = read_model(args)
    from emlpc.verify import measure  # JAX is imported only for a file that compiles

    found = measure(model, trained, dtype=args.dtype)
    for name, cause in found.causes.items():
        message = f"the output `{name}` is not finite on random inputs, so its error cannot be measured"
        raise CompileError([explained(model, cause, Code.NOT_FINITE, message)])
    subgroup = model.subgroup and str(model.subgroup.group)
    if args.json:
        others = {"subgroup": subgroup, "smooth": found.smooth} if subgroup else {}
        print_json({"error": found.error, "outputs": found.errors, "dtype": found.dtype, **others})
    else:
        weights = "random" if trained is None else "trained"
        print(f"{model.name} over {model.group}, {weights} weights, {found.dtype}")
        if subgroup:
            print(f"proved under {subgroup}, the elements that map its lattices to themselves")
        for name, error in found.errors.items():
            print(f"  {name}: relative equivariance error {error:.1e}")
        if subgroup:
            print(f"approximate under the other elements of {model.group}, on smooth fields")
        for name, error in found.smooth.items():
            print(f"  {name}: error {error:.1e}, relative to its variation among inputs")
    return 0
