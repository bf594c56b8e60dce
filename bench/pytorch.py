"""Times real checkpoints converted and compiled, beside eager PyTorch, OpenVINO and ONNX Runtime."""

import argparse
import statistics
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import NamedTuple

import records
import whole_model
from harness import Contender, commands, environment_for, take_turns
from machine import CoreProbe

TURN_SECONDS = 0.1
# These take minutes to prepare, or trail the others.
ON_REQUEST = ("torch.compile", "Eager int8", "Not compiled exact", "Not compiled int8")


GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
# Each contender holds a copy, and no more of that model fit in memory.
WAYS_FOR_GRANITE = ("Eager", "Eager bf16", "Oarlock int8")


class Work(NamedTuple):
    model: str
    shape: str
    checkpoint: str
    input: str = "float32"
    part: str = "whole"

    @property
    def request(self) -> str:
        return " ".join(
            ["model", *(f"{name}={value.replace(' ', '-')}" for name, value in self._asdict().items())]
        )


WORK = [
    *(
        Work("MiniLM", shape, "sentence-transformers/all-MiniLM-L6-v2", "int64")
        for shape in ("1×16", "16×64")
    ),
    Work("DINOv2-small", "1×3×224×224", "facebook/dinov2-small"),
    Work("Whisper-tiny", "1×80×3000", "openai/whisper-tiny", part="encoder"),
    Work("wav2vec2-base", "1×80000", "facebook/wav2vec2-base-960h"),
    Work("ResNet-50", "1×3×224×224", "microsoft/resnet-50", part="classifier"),
    Work("ConvNeXt-T", "1×3×224×224", "timm/convnext_tiny.fb_in1k"),
    Work("SmolLM2-360M", "1×32", "HuggingFaceTB/SmolLM2-360M-Instruct", "int64", "generate"),
    Work("Granite MoE", "1×512", GRANITE, "int64", "prompt"),
    Work("Granite MoE", "1×8", GRANITE, "int64", "generate"),
]


def compare(work: Work, contenders: dict[str, Contender], probe: CoreProbe, rounds: int) -> list[records.Row]:
    def timer(way: str) -> Callable[[], float]:
        return lambda: float(contenders[way].ask(f"time seconds={TURN_SECONDS}"))

    ways = [way for way in contenders if work.checkpoint != GRANITE or way in WAYS_FOR_GRANITE]
    answers = {way: contenders[way].ask(work.request) for way in ways}
    errors = {way: float(answer) for way, answer in answers.items() if answer != "unsupported"}
    samples, _ = take_turns({way: timer(way) for way in errors}, probe, rounds, spares_slow_peers=False)
    seconds = {way: statistics.median(samples[way]) for way in errors}
    return [
        {
            "case": f"{work.model}, {work.shape}, {way}",
            "group": way,
            "ms": f"{seconds[way] * 1e3:.2f}",
            "ratio": f"{seconds['Eager'] / seconds[way]:.2f}",
            "error": f"{error:.1e}",
        }
        for way, error in errors.items()
    ]


def main() -> None:
    models = list(dict.fromkeys(work.model for work in WORK))
    usual_ways = [way for way in whole_model.WAYS if way not in ON_REQUEST]
    parser = argparse.ArgumentParser(prog="./dev bench pytorch", description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--ways", nargs="+", choices=whole_model.WAYS, default=usual_ways)
    records.add_flags(parser)
    arguments = parser.parse_args()
    ways = list(dict.fromkeys(["Eager", *arguments.ways]))

    with ExitStack() as stack:

        def start(command: list[str]) -> Contender:
            environment = environment_for(arguments.threads, avx2=False)
            return stack.enter_context(closing(Contender(command, environment)))

        prober = start(commands(arguments.build, arguments.peers, avx2=False)["probe"])
        probe = CoreProbe(prober.ask, arguments.threads)
        contenders = {way: start([sys.executable, whole_model.__file__, way]) for way in ways}
        for about in filter(
            None, dict.fromkeys(each.ask("about") for each in (prober, *contenders.values()))
        ):
            print("-", about)
        print("\nMilliseconds / relative error.\n")
        print("| Model | Input |", " | ".join(ways), "|\n|---|---|" + "--:|" * len(ways))
        for work in (work for work in WORK if work.model in arguments.models):
            rows = compare(work, contenders, probe, arguments.rounds)
            cells = {row["group"]: f"{row['ms']} / {row['error']}" for row in rows}
            print(
                f"| {work.model} | {work.shape} |", *(f"{cells.get(way, '–')} |" for way in ways), flush=True
            )
            if arguments.record:
                records.Setting(arguments.record, arguments.threads).write("pytorch", rows)


if __name__ == "__main__":
    main()
