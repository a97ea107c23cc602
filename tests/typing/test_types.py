"""Type checkers accept right calls, reject wrong ones, and infer results."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.serving import ROOT

SAMPLES = [Path(__file__).with_name(name) for name in ("calls.py", "flows.py")]


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    "checker",
    [
        ["mypy", "--follow-imports=silent"],
        ["pyright", "--pythonpath", sys.executable],
        ["ty", "check", "--output-format=concise", "--python", sys.executable],
    ],
    ids=lambda words: words[0],
)
def test_exactly_the_wrong_calls_are_errors(checker):
    report = subprocess.run([sys.executable, "-m", *checker, *SAMPLES], capture_output=True, text=True, cwd=ROOT)
    errors = set(re.findall(r"(\w+\.py:\d+):(?:\d+ -|\d+:)? error", report.stdout))
    wrong = {
        f"{sample.name}:{number}"
        for sample in SAMPLES
        for number, line in enumerate(sample.read_text().splitlines(), 1)
        if line.endswith("# wrong") and f"# {checker[0]} lets" not in line
    }
    assert errors == wrong, report.stdout + report.stderr
