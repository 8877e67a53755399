"""Placing PyTorch's ranks, on made-up process trees whose memory has been read."""

import random

import pytest

from padbpy.agent.linux import procfs
from padbpy.agent.ranks import python_commands
from padbpy.agent.ranks.node import Node
from padbpy.agent.ranks.processes import TorchState
from padbpy.agent.ranks.survey import survey
from padbpy.collect.discover import worth_reporting
from padbpy.collect.roster import merged, missing, rosters
from padbpy.protocol.requests import Find
from tests.unit.agent.test_ranks import JOB, OPTIONS, open_mpi, process, tree

SPAWNED = "python -c from_multiprocessing"


def python(*children, world=None, command="python train.py", forked=False, **environ):
    made = process(command, *children, **environ)
    if command == SPAWNED:
        made.argv[2] = "from multiprocessing.spawn import spawn_main"
    made.torch, made.stat = TorchState(world), made.stat._replace(forked=forked)
    return made


def spawning(*worlds, **environ):
    workers = [python(world=world, command=SPAWNED) for world in worlds]
    parent = python(*workers, **environ)
    parent.torch = TorchState(workers=tuple(worker.pid for worker in workers))
    return parent, workers


def task(rank, size, step=0):
    names = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID", "SLURM_JOB_ID")
    return dict(zip(names, map(str, (rank, size, step, 7))))


def elastic(rank, size):
    return {"RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size)}


def stepd(*tasks):
    return process("slurmstepd", *tasks, JOB="7")


def launches(*roots):
    """With each tree on a host of its own."""

    def ask(whole=None):
        request = Find(OPTIONS, JOB, 0, procfs.machine_id(), whole)
        return rosters({f"v{n}": survey(Node(), request, tree(r)) for n, r in enumerate(roots)})

    return worth_reporting(ask(merged(ask())), None)[0]


def only(*roots):
    (roster,) = launches(*roots)
    return roster.launch.size, [roster.pids[rank] for rank in sorted(roster.processes)]


def pids(*processes):
    return [one.pid for one in processes]


def absent(*roots):
    (roster,) = launches(*roots)
    hosts = [f"v{n}" for n in range(len(roots))]
    return [(m.host, m.ranks, m.gone) for m in missing(roster, None, [], hosts, every_host=True)]


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("python -W ignore -m torch.distributed.run a.py", "torch.distributed.run"),
        ("python -uX faulthandler -Wignore /a/b.py -c x", "b.py"),
        ("python -um a.b", "a.b"),
        ("python -ma.b", "a.b"),
        ("python -Bc pass a.py", None),
        ("python -W", None),
    ],
)
def test_what_python_runs(command, script):
    assert python_commands.script_of(command.split()) == script


def test_any_command_line_gives_a_part_of_one_of_its_words():
    chance = random.Random(1)
    for _ in range(500):
        words = ["".join(chance.choices("-cmWXu/a\n", k=chance.randrange(5))) for _ in range(4)]
        script = python_commands.script_of(["python", *words])
        assert script is None or any(word.endswith(script) for word in words)


def test_a_free_threaded_torchrun():
    assert python_commands.is_launcher("python3.14t", ["/bin/python3.14t", "/bin/torchrun"])


def test_a_node_whose_workers_have_not_joined_is_numbered_by_its_task():
    first, ours = spawning((0, 4), (1, 4), **task(0, 2))
    second, theirs = spawning(None, None, **task(1, 2))
    assert only(stepd(first), stepd(second)) == (4, pids(*ours, *theirs))


def test_the_ranks_of_a_parent_that_has_not_spawned_them_are_not_gone():
    first, _ = spawning((0, 4), (1, 4), **task(0, 2))
    assert absent(stepd(first), stepd(python(**task(1, 2)))) == [("v1", (2, 3), False)]


def test_a_worker_is_not_numbered_where_the_others_do_not_follow_their_indexes():
    parent, workers = spawning((2, 3), None, (0, 3), JOB="7")
    assert only(parent) == (3, pids(workers[2], workers[0]))
    assert absent(parent) == [("v0", (1,), False)]


def test_each_task_may_have_a_world_of_its_own():
    parents = [spawning((0, 2), (1, 2), **task(n, 2))[0] for n in (0, 1)]
    assert [len(roster.processes) for roster in launches(stepd(*parents))] == [2, 2]


def test_a_launch_may_hold_several_worlds():
    ranks = [python(world=(n % 2, 2) if n < 3 else None, **task(n, 4)) for n in range(4)]
    found = launches(stepd(*ranks))
    assert [list(r.pids.values()) for r in found] == [
        pids(*ranks[:2]),
        pids(*ranks[2:]),
    ]


def test_steps_of_one_task_make_one_world():
    ranks = [python(world=(n, 2), **task(0, 1, step=n)) for n in (0, 1)]
    assert only(*map(stepd, ranks)) == (2, pids(*ranks))


def test_the_size_stays_the_launchers_whatever_a_rank_has_started():
    sides = python(command="python logger.py"), python(forked=True), python(world=(0, 5))
    ranks = [python(*sides, world=(0, 5), **elastic(0, 2)), python(world=(1, 5), **elastic(1, 2))]
    assert only(process("python torchrun", *ranks, JOB="7")) == (2, pids(*ranks))


@pytest.mark.parametrize("helper", ["pt_data_worker", "python /t/_inductor/compile_worker/m.py"])
def test_what_a_dead_rank_leaves_is_no_rank(helper):
    left = process(helper, python(forked=True), **elastic(1, 2))
    root = process("python torchrun", python(world=(0, 2), **elastic(0, 2)), left, JOB="7")
    assert absent(root) == [("v0", (1,), True)]


def test_lightning_on_a_second_node_before_any_has_joined():
    child = python(LOCAL_RANK="1", NODE_RANK="1", WORLD_SIZE="4")
    parent = python(child, JOB="7")
    (roster,) = launches(parent)
    assert roster.pids == {2: parent.pid, 3: child.pid}


def test_a_parent_that_is_rank_0_of_its_childrens_world():
    child = python(world=(1, 2), RANK="1", WORLD_SIZE="2")
    parent = python(child, world=(0, 2), JOB="7")
    assert only(parent) == (2, pids(parent, child))


def test_a_loop_that_gives_ranks_as_arguments():
    ranks = [python(world=(0, 3)), python(), python(world=(2, 3))]
    assert only(process("bash", *ranks, python(command="python board.py"), JOB="7")) == (
        3,
        pids(*ranks),
    )


def test_ranks_that_have_started_mpi_keep_its_numbers():
    ranks = [python(world=(1 - n, 2), mpi=True, **open_mpi(n)) for n in (0, 1)]
    assert only(process("mpirun", *ranks, JOB="7")) == (2, pids(*ranks))


def test_workers_that_cannot_be_read_are_spoken_of():
    parent, workers = spawning(None, None, JOB="7")
    for one in (parent, *workers):
        one.torch = TorchState(unread=("Yama forbids it", "use --run"))
    (note,) = worth_reporting(launches(parent), None)[1]
    assert f"pid {workers[0].pid} may be a PyTorch rank" in note.text
    assert "Yama" in note.text
