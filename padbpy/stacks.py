"""Stacks as a reader wants them: trimmed, and merged across ranks. They run outermost first."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import field, replace
from itertools import groupby, repeat, takewhile
from typing import Callable, NamedTuple

from padbpy import runtimes
from padbpy.lazy import dataclass, pattern
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread
from padbpy.runtimes import entry_name, is_runtime
from padbpy.runtimes.packages import (
    is_fortran,
    is_glue,
    origin,
    own_index,
    program_indexes,
    python_package,
    script_of,
    shown_file,
)
from padbpy.text.names import short

Stack = tuple[Frame, ...]

# The libraries that keep threads of their own, by the starts of their names.
_POOLS = {
    "PyTorch's": r"lib(torch|c10|gloo)",
    "BLAS's": r"lib(\w*blas|blis|mkl)",
    "the GPU libraries'": r"lib(cuda|nccl|rccl|amdhip|hsa-runtime)",
}
_START_UP = pattern(
    r"_start$|__libc_start_|_*clone3?$|start_thread|thread_start|execute_native_thread_routine"
    r"|std::(thread::|_*invoke)|gomp_thread_start|_*kmp_(launch|invoke)"
    r"|(_bootstrap(_inner)?|run|_run_module_as_main|_run_code)$"
)
_FOREIGN = ("system", "library")
_BACKWARD_STEP = "torch::autograd::Engine::evaluate_function"  # the program's work, in any thread


@dataclass(frozen=True)
class Folded(Frame):
    """A frame that also stands for some of a library's that follow it."""

    hidden: int = 0


def from_main(frames: Sequence[Frame], names: Collection[str]) -> Stack:
    """Drop what called `main`, or whichever of `names` comes last among the start-up frames."""
    start = 0
    for index, frame in enumerate(frames):
        if frame.function in names and not (frame.language and origin(frame) in _FOREIGN):
            start = index
            if frame.function == "main":
                break
    return tuple(frames[start:])


def without_ends(frames: Stack) -> Stack:
    """Drop the frames that start a program or thread, and a runtime's nameless last ones."""
    start, end = 0, len(frames)
    while start < end - 1 and _starts_up(frames[start], frames[start + 1]):
        start += 1
    # A thread that spins in a runtime is at another offset at every look.
    while start < end - 2 and _is_blank(frames[end - 1]) and is_runtime(frames[end - 2].library):
        end -= 1
    return frames[start:end]


def _starts_up(frame: Frame, callee: Frame) -> bool:
    if frame.function == "main":  # a Fortran compiler writes one, to call the program
        return is_fortran(frame) and is_fortran(callee)
    if not frame.function:
        return _is_blank(frame) or (callee.function or "").startswith("__libc_start_")
    return origin(frame) == "system" and bool(_START_UP.match(frame.function))


def _is_blank(frame: Frame) -> bool:
    """A runtime's frame whose name, if it has one, adds nothing to its caller's."""
    return is_runtime(frame.library) and (frame.function or "__futex_").startswith("__futex_")


def up_to(frames: Sequence[Frame], names: Collection[str]) -> Stack:
    """Drop what one of `names` called, unless the program's own code is running under it."""
    for index, frame in enumerate(frames):
        named = frame.function in names or entry_name(frame.function) in names
        if named and not _interrupted(frames, index):
            return tuple(frames[: index + 1])
    return tuple(frames)


def up_to_runtime(frames: Sequence[Frame], call: str | None = None) -> Stack:
    """End at the call. A waiting rank spins, so what lies within differs at every look.

    `call` is its standard name, where that is known.
    """
    for index, frame in enumerate(frames):
        entered = entry_name(frame.function) or runtimes.is_parallel(frame.library)
        if entered and not _interrupted(frames, index):
            # Fortran's bindings come first, and call the C function.
            names = (entry_name(inner.function) for inner in frames[index : index + 4])
            name = next(filter(None, names), None)
            named = call or name or frame.function
            return (*frames[:index], Frame(named, None, None, frame.library))
    return _up_to_hosted(frames, call) if call and not entry_name(call) else tuple(frames)


def _up_to_hosted(frames: Sequence[Frame], call: str) -> Stack:
    """For a runtime that is part of a larger library, and is called through Python."""
    end = max((i + 1 for i, f in enumerate(frames) if f.language or _is_written(f)), default=0)
    waits = [i for i, frame in enumerate(frames) if i >= end and runtimes.wait_name(frame.function)]
    # A GPU's collective holds its rank up later, in some other call.
    elsewhere = not waits and any(runtimes.is_gpu(frame.library) for frame in frames[end:])
    if elsewhere or any(frame.signal for frame in frames[end:]) or not (end or waits):
        return tuple(frames)
    return (*frames[: end or waits[0]], Frame(call, None, None, None))


def _is_written(frame: Frame) -> bool:
    return bool(frame.line) and origin(frame) == "local"


def from_script(frames: Stack) -> Stack:
    """Drop what starts a Python program or thread, such as runpy and multiprocessing."""
    return frames[min(_unfoldable(frames), default=0) :]


def _unfoldable(frames: Stack) -> set[int]:
    """In a stack with Python, the program's frames, or else the one that the thread was given."""
    python = [index for index, frame in enumerate(frames) if frame.language]
    own = {len(frames) - 1 - index for index in program_indexes(frames[::-1])} if python else set()
    return own or set([index for index in python if frames[index].file != "threading.py"][:1])


def fold_libraries(frames: Stack) -> Stack:
    """Of libraries' Python frames, and the native ones among them, keep the calls that matter."""
    end = max((index + 1 for index, frame in enumerate(frames) if frame.language), default=0)
    if not (own := _unfoldable(frames)):
        return frames
    kept: list[int] = []
    for is_own, group in groupby(range(end), lambda i: i in own or frames[i].signal):
        run = list(group)
        whole = is_own or run[0] == 0
        kept += run if whole else _ways_in(frames, run, last=run[-1] == end - 1)
    folded = (
        Folded(**vars(frames[index]), hidden=hidden) if hidden else frames[index]
        for index, hidden in ((at, after - at - 1) for at, after in zip(kept, [*kept[1:], end]))
    )
    return (*folded, *frames[end:])


def fold_extension(frames: Stack) -> Stack:
    """Of the compiled code that a library's last Python frame has called, keep where it has got."""
    start = max((index + 1 for index, frame in enumerate(frames) if frame.language), default=0)
    if not start or origin(caller := frames[start - 1]) not in _FOREIGN:
        return frames
    run = takewhile(lambda f: origin(f) in _FOREIGN and not f.signal, frames[start:])
    hidden = max((i for i, f in enumerate(run) if f.function and origin(f) == "library"), default=0)
    folded = Folded(**{**vars(caller), "hidden": hidden_by(caller) + hidden})
    return (*frames[: start - 1], folded, *frames[start + hidden :])


def _ways_in(frames: Stack, run: list[int], *, last: bool) -> list[int]:
    """The call that the program made. Where the stack ends, also those that it has led to.

    Those are the call of the last package, and that package's call of the standard library.
    """
    python = [index for index in run if frames[index].language]
    public = [index for index in python if not is_glue(frames[index])]
    if not last:
        return [index for index in run if frames[index].function and not is_glue(frames[index])][:1]

    def package(index: int) -> str | None:
        return None if origin(frames[index]) == "system" else python_package(frames[index]) or ""

    entries = [(name, next(indexes)) for name, indexes in groupby(public or python[:1], package)]
    packages = [index for name, index in entries if name is not None]
    return sorted({entries[0][1], *packages[-1:], entries[-1][1]})


def with_folders(frames: Stack, main: Stack) -> Stack:
    """With each Python file as it is shown. `main` is the main thread's stack, innermost first."""
    script = script_of(main)
    return tuple(replace(f, file=shown_file(f, script)) if f.language else f for f in frames)


def own_frame(innermost_first: Sequence[Frame]) -> Frame | None:
    """Where the program is: the innermost line that the user wrote, or else the best stand-in."""
    index = own_index(innermost_first)
    return None if index is None else innermost_first[index]


def library_call(innermost_first: Sequence[Frame]) -> str | None:
    """The library's function that `own_frame` is in a call of, such as `KSPSolve`.

    None if it called a runtime or the C library itself.
    """
    for frame in reversed(innermost_first[: own_index(innermost_first) or 0]):
        if frame.signal or is_runtime(frame.library) or entry_name(frame.function):
            break
        if runtimes.hosts_runtime(frame.library):  # no user knows the names within libtorch
            break
        if frame.function and not is_glue(frame):
            package = python_package(frame)
            return f"{package}'s {frame.function}" if package else short(frame.function)
    return None


def owner(thread: Thread) -> str | None:
    """Whose a thread is that runs none of the program, such as `OpenMP's`."""
    frames = thread.frames or ()
    libraries = {frame.library for frame in frames}
    others = {library for library in libraries if not is_runtime(library)}
    if not others and any(runtimes.is_parallel(x) or runtimes.is_transport(x) for x in libraries):
        return "the MPI library's"
    if not others and any(map(runtimes.is_openmp, libraries)):
        return "OpenMP's"
    if thread.mpi_call or any(map(_is_written, frames)):
        return None
    if any(frame.language for frame in frames):
        return "Python libraries'" if runtimes.is_housekeeping(frames) else None
    if runtimes.is_runtimes_thread(frames):
        return "PyTorch's"
    if any(frame.function == _BACKWARD_STEP for frame in frames):
        return None
    known = [
        next((w for w, start in _POOLS.items() if re.match(start, x or "")), "") for x in others
    ]
    return min(known, key=list(_POOLS).index) if known and all(known) else None


def _interrupted(frames: Sequence[Frame], index: int) -> bool:
    """Whether a signal handler or a callback of the program's runs within this frame."""
    within = frames[index + 1 :]
    shared = is_runtime(frames[index].library)  # a static MPI cannot be told from the program
    return any(frame.signal or (shared and runtimes.is_own_code(frame)) for frame in within)


@dataclass
class Branch:
    frame: Frame | None  # None at the root
    ranks: set[int] = field(default_factory=set)
    threads: int = 0
    repeats: set[int] = field(default_factory=set)  # how often its threads' stacks have the frame
    hidden: set[int] = field(default_factory=set)  # how many frames are folded into it
    children: dict[object, Branch] = field(default_factory=dict)
    # The frame as each rank that has variables in it holds it.
    with_variables: list[tuple[Frame, list[int]]] = field(default_factory=list)
    # At the outermost frame that is known: why there are none beyond it.
    incomplete: set[str] = field(default_factory=set)

    def ordered(self) -> list[Branch]:
        """The rarest first: the odd one out is usually the one to look at."""
        return sorted(self.children.values(), key=lambda b: (len(b.ranks), min(b.ranks)))


class LikeThreads(NamedTuple):
    """The threads of several ranks that have one place in their rank, one stack and one call."""

    thread: Thread  # an example
    ranks: list[int]
    position: int = 0  # among each rank's threads; the main thread is first


def like_threads(snapshot: Snapshot) -> list[LikeThreads]:
    alike: dict[tuple[object, ...], LikeThreads] = {}
    for group in snapshot.groups:
        for position, (thread, stack) in enumerate(zip(group.first.threads or (), group.stacks)):
            key = (position, stack, thread.incomplete, thread.mpi_call and thread.mpi_call.name)
            alike.setdefault(key, LikeThreads(thread, [], position)).ranks.extend(group.numbers)
    return list(alike.values())


def merge(
    threads: Iterable[LikeThreads], trim: Callable[[Stack], Stack] = tuple, *, fold: bool = False
) -> Branch:
    """The stacks' tree. `trim` gets each stack, outermost first, and `fold` folds recursion."""
    root = Branch(None)
    parts: dict[int, list[list[int]]] = defaultdict(list)  # of each branch's ranks, by its id
    for thread, ranks, _ in threads:
        frames, incomplete = trim(thread.frames[::-1]) if thread.frames else (), thread.incomplete
        branch = root
        for depth, (frame, repeats) in enumerate(_once(frames) if fold else zip(frames, repeat(1))):
            parts[id(branch)].append(ranks)
            children, site = branch.children, _site(frame)
            branch = children.get(site) or children.setdefault(site, Branch(frame))
            branch.threads += len(ranks)
            branch.repeats.add(repeats)
            branch.hidden.add(hidden_by(frame))
            if frame.params or frame.locals:
                branch.with_variables.append((frame, ranks))
            if depth == 0 and incomplete and frame.function != "main":
                branch.incomplete.add(incomplete)
        if frames:
            parts[id(branch)].append(ranks)
    pending = [(root, root)]
    while pending:  # most frames have their caller's ranks, and share its set
        above, branch = pending.pop()
        own = parts[id(branch)]
        same = branch is not root and len(own) == len(parts[id(above)])
        branch.ranks = above.ranks if same else set[int]().union(*own)
        pending += ((branch, child) for child in branch.children.values())
    return root


def hidden_by(frame: Frame) -> int:
    return frame.hidden if isinstance(frame, Folded) else 0


def unfolded(frame: Frame) -> Frame:
    return replace(frame, hidden=0) if isinstance(frame, Folded) else frame


def main_stack(snapshot: Snapshot, rank: int) -> Stack:
    threads = snapshot.group_of[rank].first.threads
    return (threads and threads[0].frames) or ()


def _once(frames: Stack) -> Iterator[tuple[Frame, int]]:
    """Recursion, mutual or not, as the innermost call from each place, and how many there are."""
    if len(set(map(_site, frames))) == len(frames):
        yield from zip(frames, repeat(1))
        return
    everywhere = Counter(map(_site, frames))
    for _, group in groupby(frames, lambda frame: everywhere[_site(frame)] > 1):
        run = list(group)
        counts = Counter(map(_site, run))
        if max(counts.values()) > 3:
            last = {_site(frame): index for index, frame in enumerate(run)}
            yield from ((run[i], counts[_site(run[i])]) for i in sorted(last.values()))
        else:
            yield from ((frame, 1) for frame in run)


def _site(frame: Frame) -> object:
    place = (frame.function, frame.file, frame.line, frame.offset)
    return place if frame.function else (*place, frame.library)
