"""Looks into what the back end makes of a model."""

from contextlib import contextmanager
from unittest import mock

import torch
from oarlock.torch._compiler import emission
from oarlock.torch._compiler.recording import bytes_of


def compiled(model, **options):
    return torch.compile(model, backend="oarlock", **options)


@contextmanager
def plans():
    """For each graph: its stretches, as the kinds of their steps, and the names of the calls between them."""
    found, partition = [], emission._in_stretches

    def watch(operations):
        parts = partition(operations)
        found.append(
            [
                [step.kind for step in part] if isinstance(part, list) else part.function.__name__
                for part in parts
                if isinstance(part, list) or part.function is not bytes_of
            ]
        )
        return parts

    with mock.patch.object(emission, "_in_stretches", watch):
        yield found


def steps_in(plan):
    return [kind for part in plan if isinstance(part, list) for kind in part]
