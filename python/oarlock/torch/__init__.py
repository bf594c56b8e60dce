"""Runs a PyTorch model on Oarlock.

model = oarlock.torch.convert(model)  # exact
model = oarlock.torch.convert(model, storage="int16", arithmetic="int16")
"""

from oarlock.torch._convert import convert
from oarlock.torch._files import load, save
from oarlock.torch._report import report

__all__ = ["convert", "load", "report", "save"]
