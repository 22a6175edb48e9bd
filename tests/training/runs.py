"""Reading the run that a checkpoint holds."""

from emlpc.checkpoint.file import read_checkpoint
from emlpc.training.run import Run


def run_in(path):
    return Run.of(read_checkpoint(path).run)
