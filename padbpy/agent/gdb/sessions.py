"""The two ways to put a rank in front of gdb: a capture served to it, or a real attach.

gdb attaches with SIGSTOP. Killed at the wrong moment, it leaves that signal behind and the rank
stops for good. The guardian is a shell in a session of its own, so it outlives the agent, and it
acts when its input ends with no word that gdb has let go.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import threading
import tty
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.arch.interface import Architecture
from padbpy.agent.capture import safety
from padbpy.agent.capture.copies import Capture
from padbpy.agent.capture.hold import observe
from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import PAGE, Unreadable, read_now
from padbpy.agent.capture.target import Target
from padbpy.agent.gdb.mi import Gdb, GdbFailed, console
from padbpy.agent.linux import limits, procfs
from padbpy.agent.stacks.unwind import Walk
from padbpy.model.job import Note
from padbpy.protocol.requests import Options
from padbpy.runtimes import is_runtime

_GUARDIAN = """
trap '' HUP INT TERM PIPE
gdb=$1 rank=$2 was_stopped=$3
echo ready
read -r word
[ "$word" = released ] && exit
kill -KILL "$gdb"
tries=0
while [ $((tries += 1)) -le 100 ] && grep -q '^State:.[^ZX]' "/proc/$gdb/status"; do
    sleep 0.01
done
[ "$was_stopped" = yes ] || kill -CONT "$rank"
"""
_LEAST_MEMORY = 96 * limits.MB  # for one gdb, and as much again is left to the job
_MOST_MEMORY = 4096 * limits.MB
_MOST_AT_ONCE = 8
_PACKET = re.compile(rb"\$([^#]*)#..", re.DOTALL)
_LARGEST_READ = 0x4000
_UNSAFE = (
    "on this architecture gdb would have to stop it, which could cut its system calls short;"
    " -Ounwinder=gdb-attach takes that risk"
)


class GdbLimits(NamedTuple):
    program: str
    width: int  # how many may run at once
    memory: int  # for each
    force: bool  # it may attach even where that could cut a system call short


def gdb_limits(options: Options) -> GdbLimits | Note:
    """What gdb may use on this node, or why it cannot run."""
    name = options.gdb
    program = shutil.which(name, path=options.path) or shutil.which(name)
    if not program:
        return Note(f"{name} was not found", "install gdb on the nodes, or name it with -Ogdb=PATH")
    room = limits.headroom()
    room = _MOST_MEMORY if room is None else room // 2
    if room < _LEAST_MEMORY:
        return Note(
            f"gdb was not run: the job has only {2 * room // limits.MB} MB of memory to spare",
            "use -Olaunch-mode=ssh where ssh logins are not counted against the job",
        )
    width = max(1, min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE, room // (512 * limits.MB)))
    force = options.unwinder == "gdb-attach"
    return GdbLimits(os.path.abspath(program), width, min(_MOST_MEMORY, room // width), force)


@contextlib.contextmanager
def served(server: Server, target: Target, capture: Capture, modules: set[Module]) -> Iterator[Gdb]:
    """gdb on one capture, knowing only `modules`: loading libraries is where its time goes."""
    with contextlib.closing(server), server.serving(target, capture, modules):
        yield server.gdb


class Server:
    """A gdb that is served one capture after another, and so indexes each file only once."""

    def __init__(
        self,
        allowed: GdbLimits,
        deadline: float,
        modules: Collection[Module],
        program: Module | None = None,
    ) -> None:
        """It can open only the files of `modules`, wherever a later rank may have loaded them.

        gdb can move one of them, `program`, to another address and keep all that it has parsed.
        """
        assert NATIVE
        self._images = {module.image for module in modules}
        self._program = program and program.image
        self._loaded: list[Module] = []
        self._is_new = True
        files = [image.elf.fd for image in self._images]
        self.gdb = Gdb(allowed.program, deadline, allowed.memory, files=files)

    def close(self) -> None:
        self.gdb.close()

    def can_serve(self, modules: Collection[Module], program: Module | None) -> bool:
        same = self._program is (program and program.image)
        return same and self._images.issuperset(module.image for module in modules)

    def prepare(self, target: Target, modules: Collection[Module]) -> Module | None:
        """Load the files, which reads nothing of the rank. Gives the program among them."""
        assert NATIVE
        gdb, program = self.gdb, next((m for m in modules if m.image is self._program), None)
        if self._is_new:
            self._is_new = False
            # A gdb that was built without XML cannot read the first two from the stub.
            settings = (f"architecture {NATIVE.gdb_name}", "osabi GNU/Linux", "remotetimeout 30")
            gdb.ask_all([console(f"set {setting}") for setting in settings])
            if program:
                self._open(program.image, f"symbol-file {_file_for_gdb(program.image)}")
        self._load({module for module in modules if module != program}, target.executable())
        return program

    @contextlib.contextmanager
    def serving(
        self, target: Target, capture: Capture, modules: Collection[Module]
    ) -> Iterator[Stub]:
        assert NATIVE
        gdb, program = self.gdb, self.prepare(target, modules)
        with contextlib.closing(Stub(target, capture, NATIVE, program)) as stub:
            gdb.ask(f"-target-select remote {stub.device}")
            yield stub
            with contextlib.suppress(GdbFailed):  # what was read is still good
                gdb.ask("-target-disconnect")

    def _load(self, modules: set[Module], executable: Module | None) -> None:
        """The new before the old are dropped, since gdb keeps an index only while it is in use."""
        # gdb takes the first copy of a variable, and the executable's stands in for a library's.
        wanted = sorted(modules, key=lambda module: (module != executable, module.image.path))
        if wanted == self._loaded:
            return
        for module in wanted:
            image = module.image
            self._open(image, f"add-symbol-file {_file_for_gdb(image)} -o {module.bias:#x}")
        for module in self._loaded:  # where two are at an address, gdb drops the older
            if code := module.image.elf.section(".text"):
                drop = f"remove-symbol-file -a {code.address + module.bias}"
                self.gdb.ask(console(drop, "--language c"))
        self._loaded = wanted

    def _open(self, image: Image, command: str) -> None:
        folders = f"/usr/lib/debug:{image.root}/usr/lib/debug"
        # The C library's debug information is large, and its variables interest nobody.
        search = f"set debug-file-directory {'/dev/null' if is_runtime(image.name) else folders}"
        self.gdb.ask_all([console(search), console(command, "--language c")])


def modules_on(walks: Iterable[Walk]) -> set[Module]:
    return {Module(step.image, step.bias) for walk in walks for step in walk.steps if step.image}


def _file_for_gdb(image: Image) -> str:
    """Without `target:`, gdb would resolve the links, and later reopen the name that it got.

    For a file in a container, that may be the name of another file here.
    """
    path = f"/proc/self/fd/{image.elf.fd}"
    with contextlib.suppress(OSError):  # a separate debug file is looked for beside it
        if image.elf.section(".gnu_debuglink") and os.path.samefile(path, image.path):
            path = image.path if image.path.isprintable() else path
    return '"target:' + re.sub(r'["\\]', r"\\\g<0>", path) + '"'


@contextlib.contextmanager
def attached(allowed: GdbLimits, deadline: float, pid: int) -> Iterator[Gdb]:
    """gdb on the process itself, if stopping it harms no system call, or if it is forced."""
    before = safety.harmless_sleeps(pid)
    if not (allowed.force or before):
        raise GdbFailed(_UNSAFE)
    with contextlib.closing(Gdb(allowed.program, deadline, allowed.memory)) as gdb:
        states = {thread.state for thread in observe(pid)}
        if "D" in states:  # gdb would never return, and its SIGSTOP would stay pending
            raise GdbFailed("it is in uninterruptible sleep (state D)")
        if procfs.status(pid)["TracerPid"] != "0":  # the guardian's SIGCONT would disturb it
            raise PermissionError(pid)
        gdb.ask_all([console("set libthread-db-search-path /dev/null")])
        with _guardian(gdb.pid, pid, was_stopped="T" in states):
            if not allowed.force and safety.harmless_sleeps(pid) != before:
                raise GdbFailed(_UNSAFE)
            gdb.ask(f"-target-attach {pid}")
            yield gdb
            gdb.ask("-target-detach")


@contextlib.contextmanager
def _guardian(gdb: int, rank: int, *, was_stopped: bool) -> Iterator[None]:
    """The block must attach, and detach again before it ends normally."""
    arguments = (str(gdb), str(rank), "yes" if was_stopped else "no")
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARDIAN, "guardian", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={"PATH": "/usr/bin:/bin", "PADBPY_AGENT": "1"},
        start_new_session=True,
    ) as guardian:
        assert guardian.stdin and guardian.stdout
        if guardian.stdout.readline() != b"ready\n":
            raise GdbFailed("its guardian did not start")
        yield
        guardian.stdin.write(b"released\n")


class Stub:
    """A read-only gdb remote target that is served from a capture.

    gdb believes that it is debugging a stopped process. It never attaches, so however long it takes
    and however it dies, the rank is not held, written to or made to call anything.
    This serves on a pseudo-terminal, as if over a serial line, so nothing listens.
    """

    def __init__(
        self, target: Target, capture: Capture, architecture: Architecture, program: Module | None
    ) -> None:
        """`program` is gdb's main symbol file, if it has one."""
        self._target = target
        self._offsets = ""
        if program:
            self._offsets = f"TextSeg={program.bias + program.image.elf.header.loads[0].address:x}"
        self._capture = capture
        self._architecture = architecture
        self._memory = capture.memory(target)
        self._threads = {thread.tid: thread for thread in capture.threads if thread.registers}
        self._current = next(iter(self._threads.values()))
        self._stacks = {
            target.maps.at(thread.registers[architecture.sp]) for thread in self._threads.values()
        } - {None}
        self.hidden: Sequence[range] = ()  # addresses that it refuses to read
        # If this is a set, what the capture lacks of a stack is read now, and its address added.
        self.strays: set[int] | None = None
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.device = os.ttyname(self._slave)
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        os.close(self._slave)  # once gdb has closed it too, reading the master fails

    def is_mapped(self, address: int) -> bool:
        """Or it is just past the end of what is, as a pointer may be."""
        return any(map(self._target.maps.at, (address, address - 1)))

    def _serve(self) -> None:
        buffer, acknowledge = b"", b"+"
        with contextlib.suppress(OSError), open(self._master, "wb") as line:
            while data := os.read(self._master, 65536):
                buffer += data
                while packet := _PACKET.search(buffer):
                    request, buffer = packet[1].decode("latin-1"), buffer[packet.end() :]
                    reply = self._answer(request).encode()
                    line.write(b"%s$%s#%02x" % (acknowledge, reply, sum(reply) % 256))
                    line.flush()
                    if request == "QStartNoAckMode":
                        acknowledge = b""

    def _answer(self, request: str) -> str:
        """An empty answer means "not supported", which goes for all that would write or run."""
        if request.startswith("m"):
            address, size = (int(number, 16) for number in request[1:].split(","))
            return self.read(address, min(size, _LARGEST_READ)).hex() or "E0e"
        if request == "g":
            values = self._current.registers
            return "".join(
                values[name].to_bytes(8, "little")[:size].hex() if name in values else "xx" * size
                for name, size in self._architecture.gdb_registers
            )
        if request.startswith("Hg"):
            self._current = self._threads.get(int(request[2:], 16), self._current)
        if request.startswith(("H", "T", "QStartNoAckMode")):
            return "OK"
        if request.startswith("qSupported"):
            return f"PacketSize={2 * _LARGEST_READ:x};QStartNoAckMode+;qXfer:features:read+"
        if request.startswith("qXfer:features:read:target.xml:0,"):
            name = f"<architecture>{self._architecture.gdb_name}</architecture>"
            return (
                f"l<target>{name}<osabi>GNU/Linux</osabi>{self._architecture.gdb_features}</target>"
            )
        if request.startswith("p"):
            value = self._architecture.gdb_constants.get(int(request[1:], 16))
            return "xx" if value is None else value.to_bytes(8, "little").hex()
        return {
            "?": f"T00thread:{self._current.tid:x};",
            "qC": f"QC{self._current.tid:x}",
            "qAttached": "1",
            "qOffsets": self._offsets,
            "qfThreadInfo": "m" + ",".join(f"{tid:x}" for tid in self._threads),
            "qsThreadInfo": "l",
        }.get(request, "")

    def read(self, address: int, size: int) -> bytes:
        """Fewer bytes where the rest may not be given."""
        for span in self.hidden:
            if address < span.stop:
                size = min(size, max(0, span.start - address))
        data = b""
        with contextlib.suppress(Unreadable):
            while len(data) < size:
                at = address + len(data)
                count = min(size - len(data), PAGE - at % PAGE)
                data += (piece := self._within_page(at, count))
                if len(piece) < count:
                    break
        return data

    def _within_page(self, address: int, size: int) -> bytes:
        memory, mapping = self._memory, self._target.maps.at(address)
        copied = address - address % PAGE in self._capture.pages
        if mapping not in self._stacks:
            # Reading a device can affect it.
            device = mapping and mapping.path.startswith("/dev/") and "shm" not in mapping.path
            return memory.read(address, size) if copied or (mapping and not device) else b""
        if copied and memory.is_steady(address, size):
            return memory.read(address, size)
        # The rest of a stack, and what changed in it, may be another frame's by now.
        steady = next(n for n in range(size) if not (copied and memory.is_steady(address + n, 1)))
        known = memory.read(address, steady) if steady else b""
        if self.strays is None:
            return known
        self.strays.update((address + steady, address + size - 1))
        return known + read_now(self._target.memory_fd, address + steady, size - steady)
