"""Each library exports exactly the names that are listed beside this file.

After a deliberate change, run this file as a program to write the lists again:

    OARLOCK_BUILD_DIR=build/release python tests/symbols/test_symbols.py
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["OARLOCK_BUILD_DIR"])
LIBRARIES = [
    "liboarlock.so",
    "liboarlock_blas.so",
    "paddle/libmklml_intel.so",
    "liboarlock_cuda.so",
    "liboarlock_ggml.so",
]
SHORT_NAMES = {
    "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >": "std::string",
    "std::basic_string_view<char, std::char_traits<char> >": "std::string_view",
    ", 18446744073709551615ul>": ">",
}


def list_of(library):
    return Path(__file__).with_name(Path(library).stem + ".txt")


def exports(library):
    listing = subprocess.check_output(["nm", "-DC", "--defined-only", BUILD / library], text=True)
    for long, short in SHORT_NAMES.items():
        listing = listing.replace(long, short)
    names = {line.split(maxsplit=2)[2] for line in listing.splitlines()}
    # Whether a header's constant gets a symbol is up to the compiler.
    return sorted(name for name in names if not name.startswith("oarlock::dtype_of<"))


@pytest.mark.parametrize("library", LIBRARIES)
def test_exports_are_the_listed_ones(library):
    if ("cuda" in library or "ggml" in library) and not (BUILD / library).exists():
        pytest.skip("built without nvcc, or without llama.cpp's source")
    built, listed = set(exports(library)), set(list_of(library).read_text().splitlines())
    assert built == listed, f"not listed: {sorted(built - listed)}; gone: {sorted(listed - built)}\n{__doc__}"


def test_each_public_operation_has_a_twin_in_c():
    exported = exports("liboarlock.so")
    found = (re.match(r"oarlock::(?:linalg::)?((?:cuda::)?[a-z_\d]+)[(\[]", name) for name in exported)
    twins = {"oarlock_" + match[1].replace("::", "_") for match in found if match}
    assert {"oarlock_svd", "oarlock_axpy", "oarlock_cuda_synchronize"} <= twins
    # C has numbers in place of the names of enumerators.
    assert [name for name in twins - set(exported) if not name.endswith(("_named", "_name_of"))] == []


if __name__ == "__main__":
    for library in LIBRARIES:
        if (BUILD / library).exists():
            list_of(library).write_text("".join(name + "\n" for name in exports(library)))
