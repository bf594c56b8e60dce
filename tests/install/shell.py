import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
BUILD = Path(os.environ["OARLOCK_BUILD_DIR"])
VERSION_1_FILE = ROOT / "tests/io/version1.safetensors"


def run(*command, cwd=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
