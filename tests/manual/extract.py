"""Makes one test of the C++ examples on each page of the manual. A page's examples share a scope."""

import re
import sys
from pathlib import Path

PREAMBLE = """#undef NDEBUG
#include <gtest/gtest.h>

#include <atomic>
#include <cassert>
#include <cmath>
#include <stdexcept>

#include "oarlock/oarlock.hpp"
using namespace oarlock;
"""


def as_test(page):
    text = page.read_text()
    body = "".join(
        f'#line {text.count(chr(10), 0, block.start(1)) + 1} "{page}"\n{block[1]}'
        for block in re.finditer(r"^```cpp\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    )
    name = page.stem.replace("-", "_")
    return f"TEST(Page, {name}) {{\n{body}}}\n" if body else ""


output, *pages = map(Path, sys.argv[1:])
output.write_text(PREAMBLE + "".join(map(as_test, pages)))
