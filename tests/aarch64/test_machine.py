"""padbpy on an emulated Arm machine. pytest runs there, as an ordinary user, on the usual tests."""

import pytest

from tests.support.mpich_builds import ONE_NODE
from tests.support.vm import booted

pytestmark = [pytest.mark.wide, pytest.mark.timeout(1800)]

PYTEST = "python3 -m pytest -q --all --tb=short --durations=5 -p no:cacheprovider"
PATIENT = {"PADB_TIMEOUT": "240s", "PADB_CONNECT_TIMEOUT": "240s", "CI": "1"}
# pytest would compile each plugin afresh, which takes a minute there.
BARE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
OWN = "aarch64/in_guest.py::"
TOPICS = {
    "stacks": [
        f"{OWN}test_a_stack_is_whole_at_any_instruction",
        f"{OWN}test_a_signed_stack_has_its_frames_and_variables",
        f"{OWN}test_a_sleeper_in_a_function_with_no_frame_is_not_woken",
        "live/test_frames.py::test_a_handler_on_another_stack",
        "live/test_python.py::test_a_python_program_with_no_mpi",
    ],
    "harm": [
        f"{OWN}test_the_system_calls_have_the_kernels_numbers",
        f"{OWN}test_no_call_gets_a_wrong_result",
        f"{OWN}test_a_breakpoint_may_go_at_any_moment",
        "live/test_harm.py::test_every_signal_that_arrives_during_pauses_is_delivered",
    ],
    "calls": [f"{OWN}test_each_kind_of_call"],
    "queues": [
        "live/test_queues.py::TestKnownOperations::test_every_field[openmpi]",
        "live/test_queues_mpich_family.py::test_within_a_node[MPICH 4.0.2]",
    ],
    "hangs": [f"{OWN}test_the_verdict", "-k", "not healthy"],
    "healthy": [f"{OWN}test_the_verdict", "-k", "healthy"],
    "polling": [f"{OWN}test_a_polling_loop_is_neither_progress_nor_proof"],
}


@pytest.fixture(scope="module")
def guest():
    with booted("aarch64") as machine:
        machine.sysctl("kernel.perf_event_paranoid", 2)  # tests refuse perf for themselves
        yield machine


@pytest.mark.parametrize("topic", TOPICS)
def test_on_arm(guest, topic):
    tests = " ".join(f"'{test}'" for test in TOPICS[topic])
    done = guest.run(f"cd /opt/padbpy/tests; {PYTEST} {tests}", environ=PATIENT | BARE | ONE_NODE)
    print(done.out)
    assert done.status == 0, done.err
