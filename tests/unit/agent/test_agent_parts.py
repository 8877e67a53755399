"""The agent's parts that need no live rank."""

import subprocess
import sys
import threading
import time

import pytest

from padbpy.agent.arch.x86_64.linkage import frame_size
from padbpy.agent.linux import limits, timeout
from padbpy.agent.ranks.daemons import daemon_hosts
from padbpy.agent.stacks.naming import demangle


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("main", "main"),
        ("solve.isra.0.cold", "solve"),
        ("__halo_MOD_exchange", "halo::exchange"),
        ("halo_mp_exchange_", "halo::exchange"),
        ("_ZN6solver3runIfEET_RNS_4BaseES1_", "solver::run<float>"),
        ("_ZN1AlsEi", "A::operator<<"),
        ("_ZNK1AclEi", "A::operator()"),
        ("_Znwm", "operator new"),
        ("_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()"),
        ("_Zbroken", "_Zbroken"),
    ],
)
def test_demangling(symbol, name):
    assert demangle(symbol) == name


def test_prologues():
    assert frame_size(bytes.fromhex("f30f1efa 55 4889e5 4154 4989fc 53 4883ec20"), 2) == 48
    assert frame_size(bytes.fromhex("55 4889e5 4883c480"), 0) == 128
    assert frame_size(bytes.fromhex("55 4889e5 4881ec00100000"), 0) == 4096
    assert frame_size(bytes.fromhex("55 4889e5 53 51"), 1) == 8


def test_an_item_that_blocks_costs_only_itself():
    never = threading.Event()

    def work(item):
        return never.wait() if item == "stuck" else 1 // item

    results = timeout.each(work, [1, "stuck", 0, 2], patience=0.5, deadline=time.monotonic() + 60)
    never.set()
    assert [type(result) for result in results] == [int, timeout.Overdue, ZeroDivisionError, int]


def test_a_slow_item_gives_up_its_turn_and_its_answer_still_counts():
    second_is_done, later = threading.Event(), time.monotonic() + 60
    jobs = [second_is_done.wait, second_is_done.set]
    results = timeout.each(lambda job: job(), jobs, patience=0.05, deadline=later, linger=later)
    assert results == [True, None]


def test_work_that_yields_lets_only_so_many_others_begin():
    order = []

    def work(key):
        for turn in range(2):
            order.append(f"{key}{turn}")
            yield
        return 1 // "abcd".index(key)

    results = timeout.in_turns(work, "abcd", time.monotonic() + 60, 60, ahead=1)
    assert " ".join(order) == "a0 b0 a1 b1 c0 d0 c1 d1"
    assert isinstance(results.pop("a"), ZeroDivisionError)
    assert results == {"b": 1, "c": 0, "d": 0}


def test_work_that_blocks_in_a_later_turn_holds_up_no_other_and_still_finishes():
    other_is_done, later = threading.Event(), time.monotonic() + 60

    def work(action):
        yield
        answer = action()
        yield
        return answer

    actions = [other_is_done.wait, other_is_done.set]
    results = timeout.in_turns(work, actions, later, 0.05, ahead=4, linger=later)
    assert list(results.values()) == [True, None]


@pytest.mark.parametrize(
    ("mount", "membership", "files"),
    [
        ("cgroup2 none rw", "0::/job/step", ("memory.max", "memory.current", "")),
        ("cgroup2 none rw", "0::/job/step", ("memory.high", "memory.current", "")),
        (
            "cgroup none rw,memory",
            "4:memory:/job/step",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ),
    ],
)
def test_headroom_is_that_of_the_tightest_ancestor(tmp_path, mount, membership, files):
    (tmp_path / "self").mkdir()
    (tmp_path / "self/mountinfo").write_text(f"1 2 0:3 / {tmp_path}/cg rw - {mount}\n")
    (tmp_path / "self/cgroup").write_text(membership + "\n")
    (tmp_path / "meminfo").write_text("MemAvailable: 99 kB\n")
    for folder, limit in (("cg/job", 1000), ("cg/job/step", "max")):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / files[0]).write_text(f"{limit}\n")
        (tmp_path / folder / files[1]).write_text("900\n")
        (tmp_path / folder / "memory.stat").write_text(
            f"{files[2]}inactive_file 30\n{files[2]}active_file 20\n{files[2]}shmem 400\n"
        )
    assert limits.headroom(str(tmp_path)) == 150


@pytest.mark.parametrize(
    ("command", "hosts"),
    [
        ("/usr/bin/ssh -x -o A=b -p 22 me@v5 orted -mca ess env", "v5"),
        ("srun -N 2 --nodelist=v5,v6 /usr/bin/hydra_pmi_proxy", "v5,v6"),
        ("srun --ntasks=4 orted", "n[1-4]"),
        ("ssh v5 ls", None),
    ],
)
def test_where_daemons_were_started(command, hosts):
    assert daemon_hosts(command.split(), {"SLURM_JOB_NODELIST": "n[1-4]"}) == hosts


def test_the_agent_imports_only_the_layers_below_it():
    code = "import sys, padbpy.agent.serve, padbpy.agent.inspect.inspector"
    code += ", padbpy.agent.inspect.variables, padbpy.agent.mpi.readers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    ours = {name.split(".")[1] for name in loaded.split() if name.startswith("padbpy.")}
    assert ours == {"agent", "lazy", "model", "privacy", "protocol", "runtimes"}
