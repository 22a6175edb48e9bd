"""The stable code of every diagnostic. A code is never renumbered or reused."""

from enum import StrEnum


class Code(StrEnum):
    # Files and syntax
    UNREADABLE_FILE = "E0001"
    SYNTAX = "E0002"
    IMPORT = "E0003"
    LIMIT = "E0004"
    UNWRITABLE_OUTPUT = "E0005"
    MISSING_EXTRA = "E0006"

    # Names and expressions
    UNKNOWN_NAME = "E0101"
    DUPLICATE_NAME = "E0102"
    CYCLE = "E0103"
    ARGUMENTS = "E0104"
    OPERAND = "E0105"
    BAD_VALUE = "E0106"
    MODEL_CHOICE = "E0107"
    PARAMETER = "E0108"

    # Groups and representations
    GENERATOR = "E0201"
    IMAGES = "E0202"
    BROKEN_RELATION = "E0203"
    GRID = "E0204"
    WHICH_FACTOR = "E0205"
    NO_SUCH_REP = "E0206"
    UNCERTIFIED = "E0207"

    # Layers
    REP_MISMATCH = "E0301"
    NOT_POINTWISE = "E0302"
    COMPLEX_REP = "E0303"
    SITES = "E0304"
    COPIES = "E0305"
    NOT_ORTHOGONAL = "E0306"
    NOT_EQUIVARIANT = "E0307"
    SUPPORT = "E0308"
    GRAD = "E0309"
    INTERFACE = "E0310"
    LABELS = "E0311"
    UNPACK = "E0312"
    LOSS = "E0313"
    SETS = "E0320"
    POINT = "E0321"
    NOT_A_POTENTIAL = "E0322"
    PERIODIC = "E0323"
    NOT_LOCAL = "E0350"
    CONNECTION = "E0351"
    STEP = "E0352"

    # Data, checkpoints and training
    DATA = "E0401"
    CHECKPOINT = "E0402"
    TRAINING = "E0403"
    NOT_FINITE = "E0404"
    NO_COMPILER = "E0405"
    FOREIGN_FILE = "E0450"
    UNSUPPORTED = "E0451"

    # Warnings
    CONSTANT_OUTPUT = "W0001"
    ZERO_PART = "W0002"
    UNUSED_INPUT = "W0003"
    TRIVIAL_ACTION = "W0004"
    UNUSED_PART = "W0005"
    SINGULAR = "W0006"
    HOMOGENEOUS = "W0007"
    NOT_FINITE_ROWS = "W0008"
    CHANGED_PARAMETER = "W0010"

    @property
    def severity(self) -> str:
        return "warning" if self.startswith("W") else "error"
