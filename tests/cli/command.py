import os
import subprocess
from pathlib import Path

OARLOCK = Path(os.environ["OARLOCK_BUILD_DIR"]) / "oarlock"
VERSION_1_FILE = Path(__file__).parent.parent / "io/version1.safetensors"
VERSION_2_FILE = VERSION_1_FILE.with_name("version2.safetensors")
VERSION_3_FILE = VERSION_1_FILE.with_name("version3.safetensors")


def succeeds(*arguments):
    result = subprocess.run([OARLOCK, *arguments], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def refusal(*arguments, **options):
    """The one line that a failure prints."""
    result = subprocess.run([OARLOCK, *arguments], capture_output=True, text=True, check=False, **options)
    assert result.returncode > 0
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr
