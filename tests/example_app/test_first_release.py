import os
import shutil
import subprocess
import sys

from tests.fleet.first_release import extract
from tests.serving import ROOT


def test_the_first_releases_example_and_its_tests_pass_unchanged(tmp_path):
    extract(tmp_path, "example_app", "tests/example_app", "tests/serving.py", "tests/__init__.py", "pyproject.toml")
    shutil.copy(ROOT / "tests/support.py", tmp_path / "tests")  # That release's helpers import its private modules.
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/example_app"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
