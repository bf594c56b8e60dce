"""The results that the manual's tables and charts are drawn from: a folder for each machine."""

import argparse
import csv
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).with_name("results")
Row = dict[str, str]


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--record", metavar="MACHINE", help="keep the results for ./dev bench report")
    # ./dev gives these.
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--peers", type=Path, required=True, help=argparse.SUPPRESS)


class Setting(NamedTuple):
    machine: str
    threads: int = 1
    avx2: bool = False

    @property
    def machine_title(self) -> str:
        return self.machine.replace("-", " ").title()

    def path_of(self, suite: str) -> Path:
        threads = f"-{self.threads}-threads" * (self.threads > 1)
        return FOLDER / self.machine / f"{suite}{threads}{'-avx2' * self.avx2}.csv"

    def read(self, suite: str) -> list[Row]:
        path = self.path_of(suite)
        return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []

    def write(self, suite: str, rows: list[Row]) -> None:
        """Cases that were not run again are kept."""
        cases = {row["case"]: row for row in (*self.read(suite), *rows)}
        self.path_of(suite).parent.mkdir(parents=True, exist_ok=True)
        with self.path_of(suite).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(cases.values())


def settings() -> list[Setting]:
    machines = sorted((folder.name for folder in FOLDER.iterdir()), reverse=True)
    return [Setting(machine, *how) for machine in machines for how in ((1, False), (2, False), (1, True))]
