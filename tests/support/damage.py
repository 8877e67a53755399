"""Damaging a view of a rank's memory, never the rank itself."""

import struct

from padbpy.agent.capture.memory import PAGE, Memory


def damaged(target, memory, changes):
    """Each change is an address, a `struct` code and a value."""
    pages = {}
    for address, code, value in changes:
        start = address - address % PAGE
        page = bytearray(pages.get(start) or memory.page(start))
        struct.pack_into(code, page, address - start, value)
        pages[start] = bytes(page)
    return Memory(target.memory_fd, pages)
