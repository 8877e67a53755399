"""MPI's names, the dataflow pass on small functions, and what is taken from the queues."""

import os
import subprocess

import pytest

from padbpy.agent.arch.x86_64.dataflow import flow_from
from padbpy.agent.capture.code import Code
from padbpy.agent.capture.elf import ElfFile
from padbpy.agent.mpi.calls.details import member
from padbpy.agent.mpi.calls.finder import completed
from padbpy.model.queues import Message, MpiCall, Queues
from padbpy.model.ranks import Rank, RankTable
from padbpy.report import queues
from padbpy.report.padb.queues import per_rank
from padbpy.runtimes.mpi import function_of
from tests.support import require, require_command


@pytest.mark.parametrize(
    ("symbol", "name", "binding"),
    [
        ("PMPI_Recv", "MPI_Recv", "c"),
        ("MPI_Recv_c", "MPI_Recv", "large"),
        ("pmpi_comm_split__", "MPI_Comm_split", "fortran"),
        ("MPI_Waitall_f", "MPI_Waitall", "fortran"),
        ("mpi_barrier_f08_", "MPI_Barrier", "f08"),
        ("pmpir_recv_f08ts_large_", "MPI_Recv", "f08"),
        ("ompi_mpi_finalize", "MPI_Finalize", "c"),
        ("MPIX_Comm_agree", "MPIX_Comm_agree", "c"),
    ],
)
def test_every_binding_has_the_standard_name(symbol, name, binding):
    assert function_of(symbol) == (name, binding)


@pytest.mark.parametrize("symbol", ["MPIR_Wait", "MPID_Recv", "ompi_comm_split", "mpi_setup"])
def test_internal_functions_are_not_calls(symbol):
    assert function_of(symbol) is None


@pytest.fixture
def site(tmp_path):
    """What is known at `call here` in a function, or None if the pass gives up."""
    require(os.uname().machine == "x86_64", "x86-64")

    def analyse(body):
        lines = body.replace("call here", "call other; here:")
        (tmp_path / "f.s").write_text(
            ".intel_syntax noprefix\n"
            f"f: .cfi_startproc; {lines}; ret; .cfi_endproc\n"
            "other: .cfi_startproc; ret; .cfi_endproc\n"
        )
        compiler = require_command("gcc")
        subprocess.run([compiler, "-shared", "-nostdlib", "f.s"], cwd=tmp_path, check=True)
        with open(tmp_path / "a.out", "rb") as file:
            elf = ElfFile(file.fileno())
            flow = flow_from(Code(elf), elf.symbol("f").address)
            return flow and flow.sites[elf.symbol("here").address]

    return analyse


SWITCH = """cmp edi, 1; ja 9f; lea rdx, [rip + 7f]; movsxd rax, dword ptr [rdx + rdi*4]
    add rax, rdx; jmp rax; .section .rodata; 7: .long 1f - 7b, 2f - 7b; .text"""
FRAME = "sub rsp, 40; mov [rsp + 8], rsi; mov rax, [rsp + 8]"


@pytest.mark.parametrize(
    ("body", "places"),
    [
        ("mov rbx, rsi; call here", {"rbx": 8}),
        ("mov ebx, esi; call other; movsxd r12, ebx; call here", {"rbx": 4, "r12": 4}),
        ("mov rbx, rsi; test edi, edi; je 1f; mov ebx, esi; 1: call here", {"rbx": 4}),
        ("mov rbx, rsi; test edi, edi; je 1f; mov rbx, rdx; 1: call here", {}),
        ("mov rbx, rsi; 1: call here; inc rbx; jmp 1b", {}),
        ("mov rbx, rsi; mov bl, 1; call here", {}),
        ("mov rbx, rsi; xchg rdx, rbx; call here", {}),
        ("mov rbx, rsi; cpuid; call here", {}),
        ("call other; mov rbx, rsi; call here", {}),
        ("mov rdx, rsi; div rcx; mov rbx, rdx; call here", {}),
        (f"{FRAME}; call other; call here", {-40: 8}),
        (f"{FRAME}; mov byte ptr [rsp + 15], 0; call here", {}),
        (f"{FRAME}; movups [rsp], xmm0; call here", {}),
        (f"{FRAME}; lea rdi, [rsp + 16]; call here", {-40: 8}),
        (f"{FRAME}; lea rdi, [rsp + 8]; call here", {}),
        (f"{FRAME}; mov rdi, rsp; call here", {}),
        (f"{FRAME}; mov [rsp + rax*8], rdx; call here", {}),
        ("push rsi; call here", {}),  # the callee may write to its arguments
        ("sub rsp, 8; mov [rsp], rsi; call here", {}),
        ("push rbp; mov rbp, rsp; and rsp, -32; mov [rbp - 4], esi; call here", {-20: 4}),
        (f"mov rbx, rsi; {SWITCH}; 1: nop; 2: call here; 9:", {"rbx": 8}),
        (f"{SWITCH}; 1: mov rbx, rsi; 2: call here; 9:", {}),
        ("mov rbx, rsi; 1: call here; ret; xor ebx, ebx; jmp 1b", {}),  # as after a catch
    ],
)
def test_an_argument_is_only_where_every_path_leaves_it(site, body, places):
    kept = site(body).preserved.items()
    assert {place: one.width for place, one in kept if one[:2] == ("argument", 1)} == places


def test_a_jump_to_an_unknown_place_voids_the_function(site):
    assert site("push rbx; mov rbx, rsi; test edi, edi; je 1f; jmp rdx; 1: call here") is None


def test_a_caller_passes_constants_copies_and_stack_arguments(site):
    found = site("add ebx, 1; push 9; mov edi, ebx; mov esi, 7; lea edx, [rbx + 1]; call here")
    assert found.arguments[0] == found.preserved["rbx"]
    assert found.arguments[1][:2] == ("number", 7)
    assert 2 not in found.arguments
    assert found.arguments[6][:2] == ("number", 9)


def test_members_are_found_in_the_communicators_order():
    assert [member("4-6,1,8-9", rank) for rank in range(7)] == [4, 5, 6, 1, 8, 9, None]
    assert member(None, 0) is None


def test_the_queues_complete_a_call_only_if_one_request_can_be_its_own():
    call = MpiCall("MPI_Recv", "rows", None, None, None, 4, direction="receive")
    own, elsewhere = Message("rows", 3, 8, 4, 5), Message("columns", 1, 2, 4, 6)

    def with_pending(*receives, totals=None):
        return completed(call, Queues((), receives, (), (), totals=totals))

    assert with_pending(elsewhere, own) == MpiCall("MPI_Recv", "rows", 3, 8, None, 4, 5, "receive")
    assert with_pending(own, Message("rows", 2, 8, 4, 5)) == call
    assert with_pending(own, Message(None, 2, 8, None)) == call
    assert with_pending(own, totals={"receives": 2000}) == call
    assert with_pending() == completed(call, Queues.unknown("no reader")) == call


def test_text_leaves_out_what_is_unknown():
    assert queues.describe_call(MpiCall.named("MPI_Finalize")) == "in MPI_Finalize"
    assert (
        queues.describe_call(MpiCall("MPI_Bcast", "rows", None, None, 0, 1))
        == "in MPI_Bcast on rows, root rank 0, 1 byte"
    )
    assert (
        queues.describe_call(
            MpiCall("MPI_Sendrecv", None, "any", "any", None, send_peer=0, send_tag=0)
        )
        == "in MPI_Sendrecv, from any rank, any tag, and to rank 0 with tag 0"
    )


def test_the_call_is_shown_though_the_queues_are_unknown():
    call = MpiCall("MPI_Ssend", "rows", 3, 8, None, 4, direction="send")
    rank = Rank(0, "n", 1, None, queues=Queues.unknown("no reader"), mpi_call=call)
    lines = ["in MPI_Ssend on rows, to rank 3, tag 8, 4 bytes", "queues unknown: no reader"]
    assert per_rank(rank) == lines
    assert [line[8:] for line in queues.summary(RankTable.of([rank]))] == lines
