"""netlib's own testers, with the library preloaded over the reference BLAS and LAPACK."""

import re
import sysconfig
from pathlib import Path

import pytest
from support import BLAS, run

DEBIAN = Path("/usr/lib") / sysconfig.get_config_var("MULTIARCH")
pytestmark = pytest.mark.parametrize("t", "sd")


def run_tester(program, settings, folder, expected_calls):
    """Returns the tester's report, once the trace shows that it reached our code."""
    result = run(
        DEBIAN / program,
        input=settings,
        cwd=folder,
        LD_PRELOAD=BLAS,
        LD_LIBRARY_PATH=f"{DEBIAN}/blas:{DEBIAN}/lapack",
        LD_DEBUG="bindings",
        OARLOCK_TRACE=1,
    )
    for symbol, operation in expected_calls.items():
        assert f"to {BLAS} [0]: normal symbol `{symbol}'" in result.stderr
        assert not operation or re.search(rf" {operation} +native", result.stderr)
    # Tiny products take another path when nothing is traced.
    result = run(
        DEBIAN / program,
        input=settings,
        cwd=folder,
        LD_PRELOAD=BLAS,
        LD_LIBRARY_PATH=f"{DEBIAN}/blas:{DEBIAN}/lapack",
    )
    return result.stdout + "".join(path.read_text() for path in folder.glob("*.out"))


@pytest.mark.parametrize(("program", "spelling"), [("xblat1{}", "{}_"), ("x{}cblat1", "cblas_{}")])
def test_level_1(t, program, spelling, tmp_path):
    symbols = {spelling.format(t + name): None for name in ("axpy", "copy", "scal", "dot")}
    report = run_tester("blas/" + program.format(t), "", tmp_path, symbols)
    assert report.count("----- PASS -----") >= 10
    assert "FAIL" not in report


@pytest.mark.parametrize(("level", "routine"), [(2, "gemv"), (3, "gemm"), (3, "syrk")])
@pytest.mark.parametrize("is_cblas", [False, True])
def test_levels_2_and_3(t, level, routine, is_cblas, tmp_path):
    settings = (DEBIAN / "blas" / (f"{t}in{level}" if is_cblas else f"{t}blat{level}.in")).read_text()
    # The testers hold sizes up to 65. Their defaults stop at 9.
    settings = re.sub(
        r"6 +NUMBER OF VALUES OF N\n.*", "8 NUMBER OF VALUES OF N\n0 1 2 7 16 33 48 65 VALUES OF N", settings
    )
    settings = re.sub(rf"(?im)^(?!\w*{routine})(\w+ +)T PUT", r"\1F PUT", settings)
    symbol = f"cblas_{t}{routine}" if is_cblas else f"{t}{routine}_"
    report = run_tester(
        f"blas/x{t}cblat{level}" if is_cblas else f"blas/xblat{level}{t}",
        settings,
        tmp_path,
        {symbol: "gemv" if level == 2 else "gemm"},  # syrk is traced as the products that it is made of.
    )
    assert "PASSED THE TESTS OF ERROR-EXITS" in report
    assert len(re.findall("PASSED THE .*COMPUTATIONAL TESTS", report)) == (2 if is_cblas else 1)
    assert "END OF TESTS" in report
    assert not re.search("FAIL|FATAL|SUSPECT", report)


def test_lapack_linear_equations(t, tmp_path):
    settings = (DEBIAN / f"lapack/{t}test.in").read_text()
    # Tracing the millions of calls of a whole run would take long, so one family shows that they arrive.
    run_tester(
        f"lapack/xlintst{t}", settings[: settings.index(f"{t.upper()}GB")], tmp_path, {f"{t}gemm_": "gemm"}
    )
    result = run(
        DEBIAN / f"lapack/xlintst{t}",
        input=settings,
        LD_PRELOAD=BLAS,
        LD_LIBRARY_PATH=f"{DEBIAN}/blas:{DEBIAN}/lapack",
    )
    assert result.stdout.count("passed the threshold") >= 40
    assert "End of tests" in result.stdout
    assert "failed" not in result.stdout + result.stderr
