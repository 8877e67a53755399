"""--current-command of real Slurm jobs."""

import contextlib
import json
import shlex

import psutil
import pytest

from tests.support import wait_for
from tests.support.cluster import LAUNCHES, VENV


def sleeping(cluster, seconds, host="v5"):
    """The pids of the `sleep`s with that argument."""
    pids = []
    for pid, process in cluster.processes(host).items():
        with contextlib.suppress(psutil.Error):
            sleeps = process.name() == "sleep" and process.cmdline()[1:2] == [str(seconds)]
            pids += [pid] if sleeps else []
    return pids


def submit(cluster, text, options="-w v5"):
    command = f"printf %s {shlex.quote(text)} | sbatch --parsable -o /dev/null --mem=50 {options}"
    return cluster.shell(f"cd; {command}")


def ask(cluster, job_id):
    return cluster.padbpy("--current-command", "--json", job_id).document


def test_secrets_are_masked_though_only_the_job_has_them(cluster):
    cluster.shell('printf \'#!/bin/bash\\nsh -c "sleep 600; :" "$@"\\n\' > ~/secret.sh')
    job_id = cluster.shell(
        "cd; DB_PASS=hunter22 sbatch --parsable -o /dev/null --mem=50 -w v5 secret.sh hunter22"
    )
    wait_for(lambda: sleeping(cluster, 600), "the job")
    assert ask(cluster, job_id)["commands"][0]["argv"][-1] == "<masked>"


def test_the_second_of_three_lines_and_not_a_neighbours(cluster):
    text = '#!/bin/bash\nsleep 0\nsleep 600 "$((1 + 1))"\nsleep 600 2\n'
    first = submit(cluster, text, "-N2 -w v5,v6")
    (pid,) = wait_for(lambda: sleeping(cluster, 600), "the first job")
    submit(cluster, text)
    wait_for(lambda: len(sleeping(cluster, 600)) == 2, "the second job")
    (found,) = ask(cluster, first)["commands"]
    assert (found["host"], found["pid"], found["argv"]) == ("v5", pid, ["sleep", "600", "2"])
    assert (found["line"], found["line_text"]) == (3, text.splitlines()[2])
    assert found["folder"] == "/home/alice"


@pytest.mark.wide
@pytest.mark.parametrize("way", ["pmix", "openmpi"])
def test_a_launcher_under_wrap(cluster, way):
    command = " ".join(LAUNCHES[way])
    (found,) = ask(cluster, cluster.sbatch(command).id)["commands"]
    assert (found["argv"], found["line_text"]) == (command.split(), command)


@pytest.mark.wide
@pytest.mark.parametrize(
    "text",
    [
        "#!/bin/tcsh\nsleep 600\necho\n",
        "#!/usr/bin/env python3\nimport subprocess\nsubprocess.run(['sleep', '600'])\n",
        "#!/usr/bin/perl -w\nsystem 'sleep', 600;\n",
        "#!/bin/bash -l\nexec env -i sleep 600\n",
    ],
)
def test_other_kinds_of_script(cluster, text):
    job_id = submit(cluster, text)
    pids = wait_for(lambda: sleeping(cluster, 600), "the job")
    document = ask(cluster, job_id)
    assert [one["pid"] for one in document["commands"]] == pids
    assert document["notes"] == []


@pytest.mark.wide
def test_an_allocation_with_no_script(cluster):
    cluster.background("salloc -N2 -w v5,v6 srun sleep 600", ranks=0)
    wait_for(lambda: sleeping(cluster, 600) and sleeping(cluster, 600, "v6"), "the step")
    document = ask(cluster, cluster.shell("squeue -h -o %i"))
    assert [one["host"] for one in document["commands"]] == ["v5", "v6"]
    assert "no batch script" in document["notes"][0]["text"]


@pytest.mark.wide
def test_from_inside_the_script_padbpy_leaves_itself_out(cluster):
    asking = f"{VENV}/bin/padbpy --current-command --json $SLURM_JOB_ID"
    job = cluster.submit(f"sleep 600 &\n{asking}\necho over", "-N2")
    wait_for(lambda: "over\n" in job.output(), "the script to end")
    found = json.loads(job.output().splitlines()[0])["commands"]
    assert [(one["argv"], one["background"]) for one in found] == [(["sleep", "600"], True)]


@pytest.mark.wide
def test_the_scripts_host_alone_is_asked_unless_hosts_says_otherwise(cluster):
    job_id = submit(cluster, "#!/bin/bash\nsleep 600\n:\n", "-N2 -w v5,v6")
    wait_for(lambda: sleeping(cluster, 600), "the job")
    asking = ("--current-command", job_id)
    log = cluster.padbpy(*asking, "--debug=signon").err
    assert "v5: its agent" in log and "v6" not in log
    assert "it runs on v[5-6]" in cluster.padbpy(*asking, "--hosts", "v16", status=1).err
    text = cluster.padbpy(*asking, "--hosts", "v6", status=1).out
    assert "on v[5-6]" in text and "is unknown" in text
    assert "leave out -r" in cluster.padbpy(*asking, "-r0", status=2).err.lower()
