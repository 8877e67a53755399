"""Placing processes in launches and choosing each rank's, on made-up process trees."""

import itertools

import pytest

from padbpy.agent import AGENT_VARIABLE
from padbpy.agent.linux import procfs
from padbpy.agent.ranks.node import Node
from padbpy.agent.ranks.placement import place
from padbpy.agent.ranks.processes import HANG_COMMAND_VARIABLE, Process, Roles, hang_command_mark
from padbpy.agent.ranks.survey import survey
from padbpy.model.job import Marks
from padbpy.protocol.requests import Find, Options
from tests.support.standin import StandIns

PIDS = itertools.count(1 << 23)  # above any real pid
OPTIONS = Options(("bash",), (), "auto", "gdb", None, "", ())
JOB = Marks(variable="JOB", value="7")
SRUN = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}


def process(command, *children, mpi=False, **environ):
    argv = command.split()
    stat = procfs.Stat(argv[0], "S", 0, False, 1, 0, 0, 0, 0)
    made = Process(next(PIDS), stat, True, argv, environ, f"/bin/{argv[0]}")
    made.mpi_library = made.mpi_started = mpi
    made.children = list(children)
    for child in children:
        child.parent = made
    return made


def tree(*roots):
    """Parents first. Each process inherits its parent's variables."""
    processes = [member for root in roots for member in (root, *root.descendants())]
    for member in processes:
        member.environ = {**(member.parent.environ if member.parent else {}), **member.environ}
    return processes


def open_mpi(rank, size=2, name="a"):
    prefix = "OMPI_COMM_WORLD"
    return {f"{prefix}_RANK": str(rank), f"{prefix}_SIZE": str(size), "PMIX_NAMESPACE": name}


def placement_of(rank, root):
    found = place(tree(root), Roles((), ())).get(rank)
    return found and (found.launch.launcher, found.launch.id, found.launch.size, found.rank)


def find(*roots, marks=JOB):
    node = Node()
    answer = survey(node, Find(OPTIONS, marks, 0, procfs.machine_id()), tree(*roots))
    return answer, {(rank.launch, rank.rank): rank.process for rank in node.ranks}


@pytest.mark.parametrize(
    ("launcher", "environ", "expected"),
    [
        ("mpirun", open_mpi(1), ("Open MPI", "a", 2, 1)),
        (
            "orted",
            {**open_mpi(1, name="12"), "OMPI_MCA_orte_hnp_uri": "12.0;tcp://10.0.0.1:99"},
            ("Open MPI", "12@10.0.0.1:99", 2, 1),
        ),
        ("slurmstepd", {**open_mpi(5), **SRUN}, ("srun", "7.0", 2, 1)),
        ("slurmstepd [7.batch]", SRUN, None),
        (
            "hydra_pmi_proxy --control-port v1:40 --pgid 1",
            {"PMI_RANK": "3", "PMI_SIZE": "4"},
            ("hydra", "v1:40.1", 4, 3),
        ),
        (
            "palsd",
            {"PALS_RANKID": "2", "PALS_APID": "x", "PMI_RANK": "2", "PMI_SIZE": "8"},
            ("PALS", "x", 8, 2),
        ),
        (
            "flux-shell",
            {"FLUX_TASK_RANK": "0", "FLUX_JOB_ID_PATH": "/f/g"},
            ("Flux", "f/g", None, 0),
        ),
        ("bash", {"RANK": "0"}, None),
        ("mpirun", open_mpi("many"), None),
    ],
)
def test_each_launchers_variables(launcher, environ, expected):
    rank = process("solver", **environ)
    assert placement_of(rank, process(launcher, rank)) == expected


def test_the_innermost_launcher_counts():
    rank = process("solver", **open_mpi(3, 4))
    root = process("slurmstepd", process("orted", rank, **SRUN))
    assert placement_of(rank, root) == ("Open MPI", "a", 4, 3)


def test_a_wrapper_that_renames_its_rank_starts_no_launch():
    rank = process("solver", RANK="1", WORLD_SIZE="2")
    root = process("slurmstepd", process("bash", rank, **SRUN))
    assert placement_of(rank, root) == ("srun", "7.0", 2, 1)


def test_wrappers_and_helpers_are_passed_over():
    first, second = process("solver", mpi=True), process("solver", mpi=True, **open_mpi(1))
    wrapper = process("bash", process("tee"), first, **open_mpi(0))
    answer, ranks = find(process("mpirun", wrapper, second, JOB="7"))
    assert ranks == {("a", 0): first, ("a", 1): second}
    assert "passed over bash (listed in scripts), tee (a helper)" in answer.found[0].because
    assert answer.origins == ()  # the launch is complete


def test_like_ranks_are_sent_once():
    ranks = [process("solver", mpi=True, **open_mpi(rank)) for rank in (0, 1)]
    (found,) = find(process("mpirun", *ranks, JOB="7"))[0].found
    assert (found.ranks, found.pids) == ((0, 1), tuple(rank.pid for rank in ranks))


def test_a_rank_of_which_only_a_wrapper_is_left():
    answer, ranks = find(process("mpirun", process("bash", **open_mpi(0)), JOB="7"))
    assert not ranks
    assert [(exited.launch, exited.rank) for exited in answer.remains] == [("a", 0)]


def test_other_jobs_and_agents_are_left_out():
    other = process("mpirun", process("solver", mpi=True, **open_mpi(0)), JOB="8")
    agent = process("python3", JOB="7", **SRUN, **{AGENT_VARIABLE: "1"})
    answer, ranks = find(other, agent)
    assert not (ranks or answer.launches or answer.programs)


def test_a_hang_command_is_no_part_of_the_job_but_a_job_that_it_starts_is_whole():
    def launch(name, **environ):
        ranks = (process("solver", mpi=True, **open_mpi(n, name=name)) for n in (0, 1))
        return process("mpirun", *ranks, **environ)

    started, orphan = launch("started"), process("mailer", mpi=True)
    command = process("sh", started)
    padbpy = process("padbpy", launch("watched"), process("padbpy", command), orphan, JOB="7")
    mark = {HANG_COMMAND_VARIABLE: hang_command_mark(padbpy.pid, padbpy.stat)}
    command.environ, orphan.environ = mark, mark
    assert list(find(padbpy)[1]) == [("watched", 0), ("watched", 1)]
    assert list(find(padbpy, marks=Marks(pid=started.pid))[1])[-1] == ("started", 1)
    assert len(find(launch("submitted", JOB="7", **mark))[1]) == 2


def test_a_launch_with_no_sign_of_the_job_is_offered_as_such():
    answer, ranks = find(process("orted", process("solver", mpi=True, **open_mpi(0))))
    assert list(ranks) == [("a", 0)]
    assert [launch.in_job for launch in answer.launches] == [False]


def test_a_task_that_starts_the_real_ranks_is_none_itself():
    rank = process("solver", mpi=True, **open_mpi(0, 1))
    task = process("driver", process("mpirun", rank), **SRUN)
    assert find(process("slurmstepd", task, JOB="7"))[1] == {("a", 0): rank}


def test_an_incomplete_launch_leads_to_its_other_nodes():
    rank = process("solver", mpi=True, **open_mpi(0))
    launcher = process("mpirun", rank, process("ssh v2 orted"), JOB="7")
    answer, _ = find(launcher)
    assert answer.reaches == ("v2",)
    assert answer.origins[0].endswith(f"/{launcher.pid}")


def test_a_serial_program_is_a_rank_only_if_the_job_has_no_others():
    program = process("analyse")
    assert list(find(process("bash", program, JOB="7"))[1].values()) == [program]
    rank = process("solver", mpi=True, **open_mpi(0, 1))
    script = process("bash", process("analyse"), process("mpirun", rank), JOB="7")
    assert find(script)[1] == {("a", 0): rank}


def test_a_single_pid_is_taken_whatever_it_is():
    shell = process("bash", process("solver", mpi=True))
    assert list(find(shell, marks=Marks(pid=shell.pid, single=True))[1].values()) == [shell]


def test_a_process_that_blocks_is_reported():
    stuck = process("tee")
    stuck.stalled = True
    (refusal,) = find(process("bash", stuck, JOB="7"))[0].refusals
    assert (refusal.reason, refusal.processes) == (
        "reading it from /proc blocks",
        (stuck.sighting(),),
    )


def container(*children, **environ):
    starter = process("starter", *children, **environ)
    starter.argv = ["Apptainer runtime parent: solver.sif"]
    return starter


def test_a_containers_own_processes_are_passed_over():
    rank = process("solver")
    starter = container(process("squashfuse_ll"), process("appinit", rank), **open_mpi(0, 1))
    assert find(process("mpirun", starter, JOB="7"))[1] == {("a", 0): rank}


def test_a_program_that_lost_its_launchers_variables_is_a_launch_of_its_own():
    programs = [process("analyse"), process("solver", mpi=True)]
    daemon = process("orted", container(programs[0]), programs[1], process("my-ssh"), **SRUN)
    answer, ranks = find(process("slurmstepd", daemon, JOB="7"))
    assert list(ranks.values()) == programs
    assert [(local.launch.size, bool(local.note)) for local in answer.launches] == [(1, True)] * 2


def test_a_rank_whose_environment_is_lost_is_not_taken_for_a_launch_of_its_own():
    rank = process("solver", mpi=True)
    rank.overwritten = True
    answer, ranks = find(process("mpirun", rank, JOB="7"))
    assert not ranks and "title" in answer.refusals[0].reason


@pytest.mark.parametrize("answers", [True, False])
def test_slurm_is_asked_about_a_task_with_no_variables(tmp_path, monkeypatch, answers):
    rank = process("analyse")
    starter = container(rank)
    daemon = process("slurmstepd", starter)
    daemon.argv = ["slurmstepd: [7.2]"]
    table = "PID JOBID STEPID LOCALID GLOBALID\n"
    table += f"{starter.pid}  7        2        0       5       \n{rank.pid}  7  2  -  -  \n"
    StandIns(tmp_path, monkeypatch).answer("scontrol", table * answers, when="'listpids 7.2'")
    answer, ranks = find(daemon, marks=Marks(variable="SLURM_JOB_ID", value="7"))
    (local,) = answer.launches
    assert ranks == {("7.2", 5) if answers else (local.launch.id, 0): rank}
    assert bool(local.note) != answers
