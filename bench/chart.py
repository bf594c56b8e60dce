"""Draws a suite of layers as bars: a group for each weight, and in it a bar for each number of rows."""

import re
from collections import defaultdict
from pathlib import Path

from harness import Result
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure


def draw(results: list[Result], title: str, path: Path) -> None:
    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    for result in results:
        if shape := re.search(r"(\d+)×(\d+×\d+)", result.case.label):
            ratios[shape[1]][shape[2]] = result.ratio
    weights = list(dict.fromkeys(weight for by_weight in ratios.values() for weight in by_weight))

    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(ratios)
    for index, (rows, by_weight) in enumerate(ratios.items()):
        positions = [weights.index(weight) - 0.4 + (index + 0.5) * width for weight in by_weight]
        colour = colormaps["Blues"](0.95 - 0.65 * index / len(ratios))
        axes.bar(positions, list(by_weight.values()), width, color=colour, label=rows)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(weights)), weights)
    axes.set(title=title, xlabel="weight, outputs × inputs", ylabel="speed ÷ the fastest peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(title="rows", loc="outside right center", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "oarlock"}):
        figure.savefig(path, metadata={"Date": None})
