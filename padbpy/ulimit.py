"""Living under `ulimit -v` or `-d`, as login nodes set them, and saying so when that fails.

It is imported first of all, when there may be room for little else, so it imports next to nothing.
"""

import os

_MB = 1 << 20
_ENOUGH = 512 * _MB  # under a higher limit, only a failure that looks like a shortage is one
_FLAGS = {"Max address space": "-v", "Max data size": "-d"}
# What Python, the loader and libraries say when they are refused memory.
_SYMPTOMS = (
    "memoryerror",
    "can't start new thread",
    "failed to map segment",
    "cannot map zero-fill pages",
    "cannot allocate",
    "bad_alloc",
    "out of memory",
    "memory exhausted",
)
REMEDY = "raise the limit to 512 MB or more, or run padbpy on a host that has none"


def _lowest() -> "tuple[int, str] | None":
    """The limit in bytes, and its flag."""
    try:
        with open("/proc/self/limits") as file:
            rows = [(line[:25].strip(), line[25:].split()[0]) for line in file]
    except OSError:
        return None
    limits = ((int(soft), _FLAGS[name]) for name, soft in rows if name in _FLAGS and soft.isdigit())
    return min(limits, default=None)


_LIMIT = _lowest()
# In words, or None if there is no limit.
LIMITED = _LIMIT and f"ulimit {_LIMIT[1]} allows only {_LIMIT[0] // _MB:,} MB"
IS_TIGHT = bool(_LIMIT and _LIMIT[0] < _ENOUGH)


def prepare() -> None:
    """Make threads cheap, and a shortage in one of them fatal."""
    if LIMITED:
        from padbpy import cheap_threads

        cheap_threads.install(is_shortage, give_up_if_short)


def economical_environ() -> "dict[str, str]":
    """For a process that inherits the limit."""
    return {"MALLOC_ARENA_MAX": "1"} if LIMITED else {}


def explains(text: str) -> bool:
    """Whether a failure in these words is likely to be the limit's doing."""
    return bool(LIMITED) and any(symptom in text.lower() for symptom in _SYMPTOMS)


def is_shortage(error: "BaseException | None") -> bool:
    return isinstance(error, MemoryError) or explains(str(error))


# Made now, since there may be no memory for it later.
_last_words = (
    f"padbpy: there is not enough memory to go on: {LIMITED}\n  R{REMEDY[1:]}\n"
    if LIMITED
    else "padbpy: there is not enough memory to go on\n  Ask for fewer ranks, with -r\n"
).encode()
_status = 1


def give_up_if_short(error: "BaseException | None") -> None:
    """From any thread. A thread that has died would leave the others waiting for it.

    Short of memory, Python raises all manner of things. Agents exit as their input closes.
    """
    if IS_TIGHT or is_shortage(error):
        try:
            os.write(2, _last_words)
        finally:
            os._exit(_status)


def as_agent() -> None:
    """Its last line is the reason that its node is lost, and its status may become the job's."""
    global _last_words, _status
    _last_words, _status = b"its agent ran out of memory\n", 0
