"""The tables of known dimensions. Each value in them was computed by at least two independent methods."""

import csv
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent


class Row(NamedTuple):
    group: str
    rep: str
    size: int
    dimension: int
    source: str


def known_rows() -> list[Row]:
    rows = []
    for table, source in [("dimensions.tsv", ""), ("custom_dimensions.tsv", custom_groups())]:
        with (FOLDER / table).open(encoding="utf-8", newline="") as file:
            for line in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
                rows.append(
                    Row(line["group"], line["rep"], int(line["size"]), int(line["dimension"]), source)
                )
    return rows


def custom_groups() -> str:
    return (FOLDER / "custom_groups.emlp").read_text(encoding="utf-8")
