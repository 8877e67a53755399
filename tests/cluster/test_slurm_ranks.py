"""The right process for every rank, however the job was launched under Slurm."""

import shlex

import pytest

from tests.support import wait_for
from tests.support.cluster import EIGHT, LAUNCHES, NODES, OPEN_MPI_RUN, Started, places
from tests.support.command import frame_of, functions, pids_of
from tests.support.containers import Sandbox
from tests.support.jobs import OPEN_MPI

WRAPPERS = "bash sh dash ash perl xterm time timeout python python-fork sleep-first tee nested"
RING = LAUNCHES["pmix"][1]


def receives(document):
    return {
        rank["rank"]: [(m["peer"], m["tag"], m["bytes"]) for m in rank["queues"]["receives"] or ()]
        for rank in document["ranks"]
    }


def blocked(cluster, job, *arguments, **options):
    """The report, in which every rank must be at its receive."""
    documents = cluster.padbpy("--json", "--full-report", *arguments, job.id, **options).documents
    for rank in (rank for document in documents for rank in document["ranks"]):
        assert {"PMPI_Recv", "MPI_Recv"}.intersection(functions(rank))
    return documents


@pytest.mark.parametrize(
    "wrapper",
    ["mixed", *(pytest.param(name, marks=pytest.mark.wide) for name in (None, *WRAPPERS.split()))],
)
@pytest.mark.parametrize(
    "launch",
    ["pmix", *(pytest.param(one, marks=pytest.mark.wide) for one in ("pmi2", "openmpi", "mpich"))],
)
def test_eight_ranks_on_four_nodes(cluster, launch, wrapper):
    launcher, program = LAUNCHES[launch]
    wrap = f"/home/site/wrap {wrapper}" if wrapper else ""
    job = cluster.sbatch(f"{launcher} {wrap} {program}")
    (document,) = blocked(cluster, job)

    assert places(document) == job.places
    assert document["job"]["hosts"] == NODES
    assert document["missing"] == document["notes"] == []
    for rank in document["ranks"]:
        assert rank["exe"] == program
        assert frame_of(rank, "main")["line"] == 7
    assert sum("params" in frame_of(rank, "main") for rank in document["ranks"]) == 1
    if "openmpi" in program:
        assert receives(document) == {rank: [((rank + 1) % 8, 77, 4)] for rank in range(8)}
    assert cluster.unharmed(job)
    assert cluster.agents() == []


@pytest.mark.wide
def test_srun_typed_on_the_login_node(cluster):
    job = cluster.background(f"srun {EIGHT} --mpi=pmix {RING}", 8)
    document = cluster.padbpy("--json", "-x", "-A").document
    assert places(document) == job.places
    assert document["job"]["id"] == cluster.padbpy("--show-jobs").out.strip()


@pytest.mark.wide
def test_mpirun_on_the_login_node_within_salloc(cluster):
    job = cluster.background(f"salloc {EIGHT} {OPEN_MPI_RUN} {RING}", 8)
    assert places(cluster.padbpy("--json", "-x", "-a").document) == job.places
    pid = cluster.padbpy("-Ormgr=mpirun", "--show-jobs").out.strip()
    assert places(cluster.padbpy("--json", "-x", "-Ormgr=mpirun", pid).document) == job.places


@pytest.mark.wide
@pytest.mark.parametrize("launch", ["openmpi", "mpich"])
def test_ranks_that_mpirun_started_over_ssh_carry_no_job_id(cluster, launch):
    how = {"openmpi": "--mca plm rsh", "mpich": "-launcher ssh -genvnone"}[launch]
    job = cluster.sbatch("{} {how} {}".format(*LAUNCHES[launch], how=how))
    assert places(cluster.padbpy("--json", "-x", job.id).document) == job.places


@pytest.mark.wide
@pytest.mark.parametrize("launch", ["pmix", "mpich"])
def test_stale_variables_from_the_submitting_shell(cluster, launch):
    stale = (
        "OMPI_COMM_WORLD_RANK=3,OMPI_COMM_WORLD_SIZE=5,PMI_RANK=0,PMI_SIZE=8,RANK=1,WORLD_SIZE=2"
    )
    job = cluster.sbatch(" ".join(LAUNCHES[launch]), f"{EIGHT} --export=ALL,{stale}")
    assert places(cluster.padbpy("--json", "-x", job.id).document) == job.places


@pytest.mark.wide
def test_launches_of_one_job_are_reported_apart(cluster):
    mpich = LAUNCHES["mpich"][1]
    job = cluster.sbatch(
        f"srun --overlap -N1 -n1 sleep 600 &\n"
        f"srun --overlap --mpi=pmix -N2 -n4 {RING} &\n"
        f"mpirun.mpich -launcher fork -hosts localhost -n 2 {mpich} &\nwait",
        ranks=6,
    )
    result = cluster.padbpy("--json", "-x", job.id)
    by_launcher = {document["launch"]["launcher"]: document for document in result.documents}
    assert {name: len(d["ranks"]) for name, d in by_launcher.items()} == {"srun": 4, "hydra": 2}
    assert sorted(places(by_launcher["srun"]) + places(by_launcher["hydra"])) == job.places
    assert "runs sleep, with no MPI" in result.err

    step = by_launcher["srun"]["launch"]["id"]
    assert places(cluster.padbpy("--json", "-x", step).document) == places(by_launcher["srun"])
    batch = cluster.padbpy("--json", "-x", "-Oslurm-job-step=batch", job.id).document
    assert places(batch) == places(by_launcher["hydra"])
    assert "no ranks in step 77" in cluster.padbpy("-x", f"{job.id}.77", status=1).err
    assert cluster.padbpy("--full-report", job.id).out.count(f"Job {job.id} ") == 2


@pytest.mark.wide
def test_array_elements_on_one_node(cluster):
    script = f"srun --mpi=pmix {RING} >element-$SLURM_ARRAY_TASK_ID.out"
    array = cluster.submit(script, "-w v5 -N1 -n2 --array=1-2")
    for index in (1, 2):
        log = cluster.outside(f"/home/alice/element-{index}.out")
        element = cluster.await_ranks(Started(f"{array.id}_{index}", log), 2)
        document = cluster.padbpy("--json", "-x", element.id).document
        assert (document["job"]["id"], places(document)) == (element.id, element.places)
    assert len(cluster.padbpy("--json", "-x", "-a").documents) == 2
    assert "2 running jobs" in cluster.padbpy("-x", "-A", status=1).err


@pytest.mark.wide
def test_heterogeneous_job(cluster):
    job = cluster.sbatch(
        f"srun --mpi=pmix {RING} : {RING}", "-N2 --ntasks-per-node=2 : -N2 --ntasks-per-node=1", 6
    )
    (document,) = blocked(cluster, job, "-Olaunch-mode=rmgr")
    assert places(document) == job.places
    assert receives(document)[5] == [(0, 77, 4)]


@pytest.mark.wide
def test_a_program_that_the_batch_script_runs_itself(cluster):
    job = cluster.sbatch(f"sleep 600 & timeout 600 {RING} | cat", "-N1", ranks=1)
    assert places(cluster.padbpy("--json", "-x", job.id).document) == job.places


@pytest.mark.wide
@pytest.mark.parametrize("wrapper", ["survivor", "exec-survivor"])
def test_a_dead_rank_is_missing_though_its_wrapper_lives(cluster, wrapper):
    job = cluster.sbatch(f"{OPEN_MPI_RUN} /home/site/wrap {wrapper} {RING}")
    _, pid, host = job.places[5]
    cluster.processes(host)[pid].kill()
    wait_for(lambda: pid not in cluster.processes(host), "the rank to go")
    document = cluster.padbpy("--json", "--full-report", job.id, status=3).document
    assert places(document) == [place for place in job.places if place[0] != 5]
    assert [(one["host"], one["ranks"]) for one in document["missing"]] == [(host, [5])]


@pytest.mark.wide
def test_without_cgroups_or_srun_over_ssh_from_inside_the_job(cluster):
    job = cluster.sbatch(f"{OPEN_MPI_RUN} {RING}")
    inside = [f"SLURM_JOB_ID={job.id}", "SLURM_NTASKS=8", "SLURM_MEM_PER_NODE=9999"]
    for mode in ("rmgr", "ssh", "local,ssh"):
        result = cluster.padbpy(
            "--json", "-x", f"-Olaunch-mode={mode}", job.id, environ=inside, host="v6"
        )
        assert places(result.document) == job.places


@pytest.mark.wide
@pytest.mark.parametrize(("component", "own"), [(0, [0, 1, 2, 3]), (1, [4, 5])])
def test_one_component_of_a_heterogeneous_job(cluster, component, own):
    healthy = cluster.install("healthy_reduce.c", OPEN_MPI)
    nodes = "-N2 --ntasks-per-node=2 : -N2 --ntasks-per-node=1"
    job = cluster.sbatch(f"srun --mpi=pmix {healthy} : {healthy}", nodes, 6)
    asked = (f"{job.id}+{component}", "--json", "-Olaunch-mode=rmgr")

    document = cluster.padbpy("-j", *asked).document
    assert (places(document), document["missing"]) == (job.places, [])
    assert document["diagnosis"]["verdict"] == "progressing"

    document = cluster.padbpy("--ping", *asked, status=3).document
    assert [rank["rank"] for rank in document["ranks"]] == own
    (others,) = document["missing"]
    assert sorted(own + others["ranks"]) == list(range(6)) and "gone" not in others


def in_apptainer(cluster, name, source, mpi, flag):
    sandbox = Sandbox(cluster.outside(f"/home/site/{name}"))
    command = sandbox.exec(flag, seen_as=f"/home/site/{name}/root")
    return shlex.join(map(str, [*command, sandbox.build(source, mpi)]))


@pytest.mark.wide
def test_mpi_in_containers_with_pids_of_their_own(cluster, tmp_path):
    command = in_apptainer(cluster, tmp_path.name, "receive_ring.c", OPEN_MPI, "--pid")
    job = cluster.submit(f"PMIX_MCA_gds=hash srun --mpi=pmix {command}", "-N2")
    wait_for(lambda: job.output().count("ready") == 2, "the ranks to be ready")
    (document,) = blocked(cluster, job)
    assert [rank["exe"] for rank in document["ranks"]] == ["/opt/src/receive_ring-openmpi"] * 2
    assert receives(document) == {0: [(1, 77, 4)], 1: [(0, 77, 4)]}
    assert (document["diagnosis"]["verdict"], document["notes"]) == ("hung", [])


@pytest.mark.wide
def test_slurm_numbers_the_tasks_that_have_lost_its_variables(cluster, tmp_path):
    command = in_apptainer(cluster, tmp_path.name, "own_mutex.c", None, "--cleanenv")
    job = cluster.submit(f"srun --label --distribution=cyclic {command}", "-N2 --ntasks-per-node=2")
    wait_for(lambda: job.output().count("ready") == 4, "the tasks to be ready")
    pids = {int(line.split(":")[0]): int(line.split()[-1]) for line in job.output().splitlines()}
    for mode in ("rmgr", "ssh"):
        document = cluster.padbpy("--json", "-x", f"-Olaunch-mode={mode}", job.id).document
        assert (pids_of(document), document["notes"]) == (pids, [])
