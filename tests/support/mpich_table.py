"""The work of scripts/mpich-layouts."""

import sys
from pathlib import Path

from padbpy.agent.mpi.mpich import layouts
from padbpy.features.learn_mpi.learn import learn
from tests.support.mpich_builds import ONE_NODE, SHIPPED, loaded
from tests.support.vm import SHARE, booted

ON_ARM = "MPICH 4.0.2 on aarch64"
ROWS = [*SHIPPED, ON_ARM]


def learnt(name, say=print):
    with loaded(name) as mpi:
        return learn([mpi.tool("mpicc")], [mpi.tool("mpiexec"), "-n", "4"], say)


def learnt_on_arm():
    with booted("aarch64") as guest:
        learn = ("--learn-mpi", "mpicc.mpich", "--", "mpiexec.mpich", "-n", 4)
        argv = ["padbpy", f"-Ompi-layouts={SHARE}/layouts", *learn]
        print(guest.run(argv, environ=ONE_NODE).expect().out)
        (path,) = (guest.folder / "layouts").iterdir()
        return layouts.loads(path.read_text())[0]


def main(names):
    if unknown := set(names) - set(ROWS):
        sys.exit(f"there is no {unknown.pop()}; choose among {', '.join(ROWS)}")
    rows = dict(zip(ROWS, layouts.shipped())) if names else {}
    for name in names or ROWS:
        rows[name] = learnt_on_arm() if name == ON_ARM else learnt(name)
        Path(layouts.TABLE).write_text(layouts.dumps(rows[one] for one in ROWS if one in rows))


if __name__ == "__main__":
    main(sys.argv[1:])
