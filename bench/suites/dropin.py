"""The product suites with our own C++ API as the peer: run them with `--ours dropin`."""

from harness import Suite

from suites.products import SUITES as PRODUCTS

SUITES = {
    f"dropin-{name}": Suite(PRODUCTS[name].cases, peers=("oarlock",)) for name in ("packed", "gemm", "batch")
}
