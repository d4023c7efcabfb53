"""python -m benchmarks [NAME ...]"""

import importlib
import sys
import tempfile
from pathlib import Path

SPEED = [f"linear.{name}" for name in ("small", "dense", "flights", "sparse", "text", "glms", "softmax")]
SPEED += ["nonlinear.network", "nonlinear.tsne", "reuse.refits", "reuse.predictions", "dashboard.drawing"]

for name in sys.argv[1:] or SPEED:
    module, _, function = name.partition(".")
    print(f"== {name}", flush=True)
    with tempfile.TemporaryDirectory(prefix="thalweg-bench-") as folder:
        getattr(importlib.import_module(f"benchmarks.{module}"), function)(Path(folder))
