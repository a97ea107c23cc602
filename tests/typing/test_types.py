"""Type checkers accept right calls, reject wrong ones, and infer results."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

CALLS = Path(__file__).with_name("calls.py")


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
    report = subprocess.run(
        [sys.executable, "-m", *checker, CALLS], capture_output=True, text=True, cwd=CALLS.parents[2]
    )
    errors = {int(line) for line in re.findall(r"calls\.py:(\d+):(?:\d+ -|\d+:)? error", report.stdout)}
    lines = enumerate(CALLS.read_text().splitlines(), 1)
    wrong = {number for number, line in lines if line.endswith("# wrong") and f"# {checker[0]} lets" not in line}
    assert errors == wrong, report.stdout + report.stderr
