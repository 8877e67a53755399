"""What the writer and the reader of snapshot files agree on."""

from __future__ import annotations

import dataclasses

from padbpy.model.activity import Activity
from padbpy.model.probes import Fields, Output, Probed
from padbpy.model.queues import Communicator, Message, MpiCall, Queues, Traffic
from padbpy.model.snapshot import Rank
from padbpy.model.stack import Thread, Wait

FORMAT = "padbpy snapshot"
# Raise it with any change to a class that `Saved` holds. See docs/development.md.
SCHEMA = 2

MOST_BYTES = 1 << 30
MOST_RANKS = 2_000_000
MOST_NESTING = 32
MOST_CONTAINERS = 64_000_000  # lists and objects
MOST_MEMBERS = 32 * MOST_RANKS  # of all distinct communicators together

# A rank, and all within it, is a row of values: as objects a million ranks would not fit.
_ROWS = (Rank, Thread, Wait, MpiCall, Activity, Queues, Traffic, Communicator, Message)
COLUMNS = {
    kind.__name__: [field.name for field in dataclasses.fields(kind)]
    for kind in (*_ROWS, Probed, Fields, Output)
}
THREADS = COLUMNS["Rank"].index("threads")
ACTIVITY = COLUMNS["Rank"].index("activity")
FRAMES = COLUMNS["Thread"].index("frames")  # which holds an index into the file's `stacks`
