"""The C functions of a program's loops."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


def indented(lines: Iterable[str]) -> str:
    depth, text = 0, []
    for line in lines:
        depth -= line.startswith("}")
        text.append(f"{'  ' * depth}{line}\n")
        depth += line.endswith("{")
    return "".join(text)


@dataclass
class Kernels:
    """The loops of one or more programs. Those with equal text are one function."""

    real_bytes: int
    numbers: dict[tuple[str, tuple[str, ...]], int] = field(default_factory=dict)

    def name(self, parameters: Sequence[str], body: Sequence[str]) -> str:
        return f"loop{self.numbers.setdefault((', '.join(parameters), tuple(body)), len(self.numbers))}"

    def prototypes(self) -> str:
        return "".join(f"KERNEL void loop{k}({parameters});\n" for (parameters, _), k in self.numbers.items())

    def definitions(self) -> list[str]:
        return [
            indented([f"KERNEL void loop{k}({parameters}) {{", *body, "}"])
            for (parameters, body), k in self.numbers.items()
        ]
