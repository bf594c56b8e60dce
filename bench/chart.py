"""Charts of our speed over the peers'."""

import re
import statistics
from collections import defaultdict
from pathlib import Path

import records
from harness import Result
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tables import Line, encoder_runs, runs_of

OURS, OURS_LIGHT, PEER, PEER_LIGHT = "#08519c", "#6baed6", "#909090", "#cccccc"


def save(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "oarlock"}):
        figure.savefig(path, metadata={"Date": None})


def draw_cases(lines: list[Line], path: Path) -> None:
    """A tick for each case, and a dot for each line's geometric mean."""
    figure = Figure(figsize=(8, 0.8 + 0.34 * len(lines)), layout="constrained")
    axes = figure.subplots()
    settings = [setting for setting in records.settings() if setting == records.Setting(setting.machine)]
    for number, setting in enumerate(settings):
        colour, shift = f"C{number}", 0.8 * ((number + 0.5) / len(settings) - 0.5)
        means = {}
        for place, line in enumerate(lines):
            if ratios := line.ratios(setting):
                axes.plot(ratios, [place + shift] * len(ratios), "|", color=colour, alpha=0.4)
                means[place + shift] = statistics.geometric_mean(ratios)
        if means:
            axes.plot(list(means.values()), list(means), "o", color=colour, label=setting.machine_title)
    figure.legend(loc="outside right upper", frameon=False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(lines)), [line.title.replace("`", "") for line in lines])
    axes.set(xlabel="speed ÷ the fastest peer's, on one thread", ylim=(len(lines) - 0.5, -0.5))
    save(figure, path)


def draw_bars(axes: Axes, title: str, series: dict[tuple[str, str], dict[str, float]]) -> None:
    """Each series has a name and a colour, and a ratio for each model."""
    width = 0.8 / len(series)
    models = list(dict.fromkeys(model for ratios in series.values() for model in ratios))
    for index, ((name, colour), ratios) in enumerate(series.items()):
        places = [models.index(model) - 0.4 + (index + 0.5) * width for model in ratios]
        bars = axes.bar(places, list(ratios.values()), width, color=colour, label=name)
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.set_xticks(range(len(models)), models, fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.margins(y=0.1)
    axes.set_title(title, fontsize=10)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=4, frameon=False, fontsize=9)


def means_by_model(suite: str, machine: str, group: str) -> dict[str, float]:
    ratios = defaultdict(list)
    for (model, size, _), groups in runs_of(suite, machine).items():
        if group in groups and groups[group]["ratio"] and not size.startswith("8×"):
            ratios[model.replace(" ", "\n")].append(float(groups[group]["ratio"]))
    return {model: statistics.geometric_mean(each) for model, each in ratios.items()}


def draw_models(machines: dict[str, str], path: Path) -> None:
    """`machines` names the one whose results are drawn, for each suite."""
    titles = {suite: records.Setting(machine).machine_title for suite, machine in machines.items()}
    figure = Figure(figsize=(8, 6), layout="constrained")
    upper, lower = figure.subplots(2)
    phases = {"prompt": OURS_LIGHT, "decoding": OURS}
    draw_bars(
        upper,
        f"Speed ÷ that of llama.cpp's best setting, on one sequence, on {titles['decoders']}",
        {
            (f"Oarlock, {phase}", colour): means_by_model("decoders", machines["decoders"], phase)
            for phase, colour in phases.items()
        },
    )
    ways = {
        "Oarlock int16": OURS_LIGHT,
        "OpenVINO default": PEER_LIGHT,
        "Oarlock int8": OURS,
        "OpenVINO int8": PEER,
    }
    draw_bars(
        lower,
        f"Speed ÷ eager PyTorch's, on {titles['pytorch']}",
        {(way, colour): means_by_model("pytorch", machines["pytorch"], way) for way, colour in ways.items()},
    )
    save(figure, path)


def draw_speed_against_error(machine: str, path: Path) -> None:
    """A small dot for each model, and a large one for their geometric mean."""
    runs = encoder_runs(machine, threads=1)
    # Each way's colour, and whether its name is above its dot.
    ways = {
        **{f"Oarlock {how}": (OURS, True) for how in ("exact", "int16", "int8")},
        "OpenVINO f32": ("C1", False),
        **{f"OpenVINO {how}": ("C1", True) for how in ("default", "int8")},
        "ONNX Runtime": ("C2", False),
        **dict.fromkeys(("torch.compile", "Eager bf16", "Eager int8"), (PEER, True)),
    }
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for way, (colour, is_above) in ways.items():
        errors, speeds = (
            [float(each[way][name]) for each in runs if way in each] for name in ("error", "ratio")
        )
        mean = statistics.geometric_mean(errors), statistics.geometric_mean(speeds)
        axes.plot(errors, speeds, ".", color=colour, alpha=0.3)
        axes.plot(*mean, "o", color=colour, markersize=9)
        axes.annotate(way, mean, (8, 4 if is_above else -10), textcoords="offset points", color=colour)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="the output's relative error", ylabel="speed ÷ eager PyTorch's in f32")
    axes.set_title(f"Six models on one thread of {records.Setting(machine).machine_title}", fontsize=10)
    save(figure, path)


def draw_layers(results: list[Result], title: str, path: Path) -> None:
    """A group of bars for each weight, and in it a bar for each number of rows."""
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
    figure.legend(title="rows", loc="outside right center", frameon=False)
    save(figure, path)
