import pytest

from tests.support import wait_for


def info(cluster, job, **where):
    return cluster.padbpy("--json", "--job-info", job.id, **where).document


def await_state(cluster, job, state):
    wait_for(lambda: cluster.shell(f"squeue -h -t all -j {job.id} -o %T").startswith(state), state)


def test_a_held_job_says_how_to_release_it(cluster):
    job = cluster.submit("sleep 600", "-H -n1 -t 10")
    text = cluster.padbpy("--job-info", job.id, user="bob").out
    assert "held by its owner" in text and f"`scontrol release {job.id}`" in text
    assert "keeps no accounting" in text
    cluster.shell(f"scontrol release {job.id}")
    await_state(cluster, job, "RUNNING")
    details = info(cluster, job)["details"]
    assert 0 < details["time_left_seconds"] <= details["time_limit_seconds"] == 600
    assert details["placement"][0]["cpu_ids"] == "0"

    other = cluster.submit("true", "-n1 --begin=now+1hour")
    cluster.shell(f"scontrol hold {other.id}", user="root")
    assert "Only an administrator" in cluster.padbpy("--job-info", other.id).out


@pytest.mark.wide
def test_jobs_without_accounting(cluster):
    name = "a|b\n9|RUNNING"
    job = cluster.submit("true", f"-H -n1 --array=1-99:2%2 -J '{name}'")
    (listed,) = cluster.padbpy("--jobs", "--json", "-u", "alice", user="bob").document["jobs"]
    assert (listed["array"], listed["elements"], listed["name"]) == (job.id, 50, name)
    assert "accounting is turned off" in cluster.padbpy("--jobs", "--finished", status=3).out


@pytest.mark.wide
def test_fair_share_matches_sshare(accounted):
    job = accounted.submit("true", "-H -n1")

    def agree():
        factor = float(accounted.shell("sshare -nUP -o FairShare"))
        (listed,) = accounted.padbpy("--jobs", "--json").document["fair_share"]
        own = info(accounted, job, user="bob")["details"]["fair_share"]
        return (own["account"], own["factor"], listed["factor"]) == ("physics", factor, factor)

    wait_for(agree, "the figure that sshare gives")


@pytest.mark.wide
def test_a_finished_job_has_its_peak_memory(accounted):
    load = "import time; x = b'x' * (40 << 20); time.sleep(4)"
    job = accounted.submit(f'srun python3 -c "{load}"; exit 3', "-n1")

    def ended():
        jobs = accounted.padbpy("--jobs", "--finished", "--json").document["jobs"]
        return [one for one in jobs if one["id"] == job.id and one.get("exit_status") == 3]

    wait_for(ended, "the job's end")
    assert 40 << 20 < ended()[0]["peak_memory_bytes"] < 100 << 20


@pytest.mark.wide
def test_each_component_has_its_cpu_ids(cluster):
    job = cluster.submit("sleep 600", "-n2 -w v5 : -n1 -w v6")
    wait_for(lambda: info(cluster, job)["job"]["state"] == "running", "its start", seconds=90)
    placed = info(cluster, job)["details"]["placement"]
    assert [(one["hosts"], one["cpu_ids"], one["component"]) for one in placed] == [
        (["v5"], "0-1", 0),
        (["v6"], "0", 1),
    ]
