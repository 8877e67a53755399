import json

from hypothesis import given
from hypothesis import strategies as st

from padbpy.features.usage import finished
from padbpy.model.accounting import Account, Step
from padbpy.model.job import Job
from padbpy.model.snapshot import Snapshot

WHOLE = st.sampled_from([None, 0, 1, 2, 100, 86400, 1 << 30, 1 << 69, -1, 10**400])
REAL = st.none() | st.floats() | WHOLE
TEXT = st.none() | st.sampled_from(["", "7.0", "padbpy", "OUT_OF_MEMORY"])
REQUESTS = st.dictionaries(
    st.sampled_from(["select", "nodes", "mem", "pmem"]),
    st.sampled_from(["", "0:ncpus=1", "2:ncpus=4", "1:ppn=8"]),
)
STEPS = st.builds(Step, TEXT.map(str), TEXT, TEXT, *[WHOLE] * 5, REAL, WHOLE, WHOLE)
ACCOUNTS = st.builds(
    Account,
    st.just("sacct"),
    TEXT,
    st.sampled_from([None, "completed", "out_of_memory", "out_of_time"]),
    *(WHOLE, WHOLE, TEXT, TEXT, *[WHOLE] * 4, REAL, *[WHOLE] * 5),
    steps=st.lists(STEPS, max_size=3).map(tuple),
    request=REQUESTS,
)


@given(st.none() | ACCOUNTS, st.sampled_from(["slurm", "pbs", "other"]))
def test_any_saved_figures_can_be_shown(account, rmgr):
    snapshot = Snapshot(Job("7", rmgr, "finished", None, ()), account=account)
    assert next(finished.lines(snapshot)).startswith("Job 7")
    assert len(list(finished.lines(snapshot))) < 40
    json.dumps(finished.keys(snapshot), allow_nan=False)
