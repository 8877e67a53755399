"""Tests under Debian's own kernel. They share one machine, and each begins with its settings."""

import pytest

from tests.support.vm import booted


@pytest.fixture(scope="package")
def machine():
    with booted() as guest:
        guest.sysctl("kernel.sched_autogroup_enabled", 0)  # or an idle job would take its share
        yield guest


@pytest.fixture
def guest(machine):
    machine.sysctl("kernel.perf_event_paranoid", 3)
    machine.sysctl("kernel.yama.ptrace_scope", 0)
    return machine
