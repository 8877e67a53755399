"""A read-only gdb remote target that is served from a capture.

gdb believes that it is debugging a stopped process. It never attaches, so however long it takes
and however it dies, the rank is not held, written to or made to call anything.
"""

from __future__ import annotations

import contextlib
import os
import re
import threading
import tty

from padbpy.agent.arch.interface import Architecture
from padbpy.agent.capture.copies import Capture
from padbpy.agent.capture.memory import PAGE, Unreadable
from padbpy.agent.capture.target import Target

_PACKET = re.compile(rb"\$([^#]*)#..", re.DOTALL)
_LARGEST_READ = 0x4000


class Stub:
    """Serves on a pseudo-terminal, as if over a serial line, so nothing listens."""

    def __init__(self, target: Target, capture: Capture, architecture: Architecture) -> None:
        self._target = target
        self._capture = capture
        self._architecture = architecture
        self._memory = capture.memory(target)
        self._threads = {thread.tid: thread for thread in capture.threads if thread.registers}
        self._current = next(iter(self._threads.values()))
        self._stacks = {
            target.maps.at(thread.registers[architecture.sp]) for thread in self._threads.values()
        }
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.device = os.ttyname(self._slave)
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        os.close(self._slave)  # once gdb has closed it too, reading the master fails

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
            return self._read(address, min(size, _LARGEST_READ))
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
            name = self._architecture.gdb_name
            return f"l<target><architecture>{name}</architecture><osabi>GNU/Linux</osabi></target>"
        if request.startswith("p"):
            return "xx"
        return {
            "?": f"T00thread:{self._current.tid:x};",
            "qC": f"QC{self._current.tid:x}",
            "qAttached": "1",
            "qfThreadInfo": "m" + ",".join(f"{tid:x}" for tid in self._threads),
            "qsThreadInfo": "l",
        }.get(request, "")

    def _read(self, address: int, size: int) -> str:
        data = b""
        with contextlib.suppress(Unreadable):
            while len(data) < size and self._may_read(at := address + len(data)):
                count = min(size - len(data), PAGE - at % PAGE)
                # What changed in a stack may be another frame's by now.
                if not self._memory.is_steady(at, count) and self._is_stack(at):
                    count = next(n for n in range(count) if not self._memory.is_steady(at + n, 1))
                    data += self._memory.read(at, count)
                    break
                data += self._memory.read(at, count)
        return data.hex() or "E0e"

    def _is_stack(self, address: int) -> bool:
        return self._target.maps.at(address) in self._stacks

    def _may_read(self, address: int) -> bool:
        if address - address % PAGE in self._capture.pages:
            return True
        mapping = self._target.maps.at(address)
        # The rest of a stack may hold other frames by now, and reading a device can affect it.
        device = mapping and mapping.path.startswith("/dev/") and "shm" not in mapping.path
        return mapping is not None and mapping not in self._stacks and not device
