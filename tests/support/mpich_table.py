"""The work of scripts/mpich-layouts."""

import sys
from pathlib import Path

from padbpy.agent.mpi.mpich import layouts
from padbpy.features.learn_mpi.learn import learn
from tests.support.mpich_builds import SHIPPED, loaded


def learnt(name, say=print):
    with loaded(name) as mpi:
        return learn([mpi.tool("mpicc")], [mpi.tool("mpiexec"), "-n", "4"], say)


def main(names):
    if unknown := set(names) - SHIPPED.keys():
        sys.exit(f"there is no {unknown.pop()}; choose among {', '.join(SHIPPED)}")
    rows = dict(zip(SHIPPED, layouts.shipped())) if names else {}
    for name in names or SHIPPED:
        rows[name] = learnt(name)
        Path(layouts.TABLE).write_text(layouts.dumps(rows[one] for one in SHIPPED if one in rows))


if __name__ == "__main__":
    main(sys.argv[1:])
