"""Fitting text to a width: tables, wrapping and cutting."""

from __future__ import annotations

import re
from collections.abc import Iterator

# A command runs to the end of its clause. A line break within it would be copied with it.
_COMMAND = (
    r"(?:(?:sudo|sysctl|setcap|chmod|pip|ssh-keyscan|ssh-keygen|module load|export) "
    r"|(?:[Pp]adbpy|ssh|sg|gdb|srun|mpirun|sacct|squeue|qstat|qsub|tracejob|ulimit) (?=-|\S+ -))"
    r".*?(?:[,;:](?= )|(?= (?:and|or|to|for|if|lists|shows|says) )|$)"
)
_WORD = re.compile(rf"`[^`]*`[^ ]*|{_COMMAND}|[^ ]+")


def spans(text: str, columns: int) -> Iterator[tuple[int, int, int]]:
    """Each line's indent, start and end. A word or command too long for a line stays whole."""
    from rich.cells import cell_len

    hanging = max(4, len(text) - len(text.lstrip(" ")) + 2)
    indent = start = end = 0
    for word in _WORD.finditer(text):
        if end and indent + cell_len(text[start : word.end()]) > columns:
            yield indent, start, end
            indent, start = hanging, word.start()
        end = word.end()
    yield indent, start, end
