"""Usage: python -m benchmarks [MODULE ...] [--only TEXT] [--repeats N]"""

import argparse
import os
import pkgutil
import platform
from importlib import import_module

import benchmarks

MODULES = [
    name
    for _, name, _ in pkgutil.iter_modules(benchmarks.__path__)
    if name not in ("__main__", "harness", "peers", "proxy")
]

parser = argparse.ArgumentParser(description=benchmarks.__doc__)
parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"any of {', '.join(MODULES)}; the default is all")
parser.add_argument("--only", default="", help="run the comparisons whose title has this text")
parser.add_argument("--repeats", type=int, default=3)
options = parser.parse_args()

print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores, uvloop.")
print(f"Median of {options.repeats} [least - most].")
for name in options.modules or MODULES:
    for comparison in getattr(import_module(f"benchmarks.{name}"), "comparisons", tuple)():
        if options.only.lower() in comparison.title.lower():
            comparison.run(options.repeats)
            print(comparison.report(), flush=True)
