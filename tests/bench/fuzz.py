"""Run one target under atheris, for scripts/fuzz."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["padbpy"]):
    from tests.support.fuzz_targets import TARGETS

name, seconds = sys.argv[1:]
target, seeds = TARGETS[name]
corpus = Path(tempfile.mkdtemp(prefix=f"padbpy-fuzz-{name}-"))
for number, seed in enumerate(seeds()):
    (corpus / f"seed-{number}").write_bytes(seed)
print(f"Fuzzing {name}; its inputs, and any that fails, are kept in {corpus}", flush=True)
flags = [f"-max_total_time={seconds}", "-timeout=60", f"-artifact_prefix={corpus}/", "-verbosity=0"]
atheris.Setup([sys.argv[0], *flags, "-print_final_stats=1", str(corpus)], target)
atheris.Fuzz()
