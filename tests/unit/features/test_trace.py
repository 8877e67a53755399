"""--trace on PBS's and the gatekeeper's logs."""

import gzip
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padbpy.config.settings import Settings
from padbpy.efficiency import implausible
from padbpy.errors import UnknownJob
from padbpy.features.request import Request
from padbpy.features.trace import ask, lines
from padbpy.managers import Managers
from padbpy.model import history as model
from padbpy.model.history import Resources
from padbpy.protocol.codec import pack, unpack
from tests.support.command import padbpy

GRID_ID = "https://broker.invalid:9000/a-B_c"
SUBJECT = "/O=test/CN=Ann on call"
RUN = "Job Run at request of root@head"


def queued(owner="ann", name="sim"):
    who = f"{owner}@login"
    return f"Job Queued at request of {who}, owner = {who}, job name = {name}, queue = long"


def ended(status=0, cput="20:00:00", mem="2048kb"):
    used = {"cput": cput, "mem": mem, "walltime": "21:00:05"}
    return f"Exit_status={status} " + " ".join(f"resources_used.{k}={v}" for k, v in used.items())


def line(day, clock, job, message, middle="0008;PBS_Server;Job"):
    return f"03/{day:02}/2024 {clock};{middle};{job};{message}\n"


class Site:
    def __init__(self, home):
        self.server, self.gatekeeper = home / "server_logs", home / "gatekeeper.log"
        self.accounting = home / "server_priv" / "accounting"
        self.server.mkdir()

    def write(self, day, text, folder=None):
        with open((folder or self.server) / f"202403{day:02}", "ab") as file:
            file.write(text.encode("latin-1"))

    def log(self, day, clock, job, *messages):
        self.write(day, "".join(line(day, clock, job, message) for message in messages))

    def record(self, day, clock, job, letter, message):
        self.accounting.mkdir(parents=True, exist_ok=True)
        self.write(day, line(day, clock, job, message, letter), self.accounting)

    def job(self, job="88.head", day=1, owner="ann", status=0, **used):
        self.log(day, "10:00:00", job, "enqueuing into long, state 1 hop 1", queued(owner))
        self.log(day, "10:00:09", job, f"{RUN} on exec_vnode (n1:ncpus=2)+(n2[0]:ncpus=2)")
        self.log(day + 1, "07:00:14", job, ended(status, **used))

    def submit(self, job="88.head", day=1, pid=7, grid_id=GRID_ID, manager="pbs"):
        key = f"GATEKEEPER_JM_ID 2024-03-{day:02}.09:59:55.{pid:010}.0000000000"
        with open(self.gatekeeper, "a") as file:
            file.write(f"PID: {pid} -- Notice: 0: {key} for {SUBJECT} on 127.0.0.{pid}\n")
            for text in (
                f"has EDG_WL_JOBID '{grid_id}'",
                f"mapped to pool{pid} (500, 600)",
                f"has GRAM_SCRIPT_JOB_ID {job} manager type {manager}",
            ):
                file.write(f"JMA 2024/03/{day:02} 10:00:01 {key} {text}\n")

    @property
    def settings(self):
        gatekeeper = str(self.gatekeeper) if self.gatekeeper.exists() else ""
        return Settings(pbs_log_dir=str(self.server), gatekeeper_log=gatekeeper)

    def trace(self, job_id="88", resolve=False):
        return ask(Managers(self.settings), Request(self.settings, None, job_id, False, resolve))


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostbyaddr", lambda _: pytest.fail("a name was looked up"))
    return Site(tmp_path)


def kinds(history):
    return " ".join(event.kind for event in history.events)


def notes(history):
    return " ".join(note.text for note in history.notes)


def test_the_whole_story_as_a_user_sees_it(site):
    site.job(cput="00:00:00", mem="0kb")
    site.job("188.head", owner="bob")
    site.submit()
    site.submit("188.head", pid=8, grid_id=GRID_ID + "d")
    flags = ("--trace", f"-Opbs-log-dir={site.server}", f"-Ogatekeeper-log={site.gatekeeper}")
    text = padbpy(*flags, 88, rmgr=None).out
    assert text.startswith('Job 88.head "sim" (pbs): finished, exit status 0, after 21:00:05\n')
    for expected in ("not credible", "from login", "n[1-2]", SUBJECT, "pool7", GRID_ID, "0.0.7"):
        assert expected in text
    assert "bob" not in text
    document = padbpy(*flags, "--json", GRID_ID, rmgr=None).document
    assert (document["job"]["id"], document["missing"]) == ("88.head", [])
    assert set(document["not_credible"]) == {"cpu", "memory"}


def test_an_absent_log_is_named_and_the_rest_is_shown(site):
    site.job()
    flags = ("--trace", 88, f"-Opbs-log-dir={site.server}", f"-Ogatekeeper-log={site.gatekeeper}")
    text = padbpy(*flags, rmgr="pbs", status=3).out
    assert f"{site.gatekeeper}: no such file" in text
    assert "exit status 0" in text
    site.submit()
    site.server.rename(site.server.with_name("gone"))
    history = site.trace()
    assert (history.grid.subject, history.job.state) == (SUBJECT, None)
    assert [log.path for log in history.missing] == [str(site.server)]
    with pytest.raises(UnknownJob, match="server_logs: no such file"):
        site.trace("89")


@pytest.mark.parametrize("variable", ["PBS_HOME", "PBS_CONF_FILE"])
def test_the_logs_are_looked_for(site, variable):
    site.job()
    home = site.server.parent
    (home / "pbs.conf").write_text(f"PBS_EXEC=/opt\nPBS_HOME={home}\n")
    environ = {variable: str(home if variable == "PBS_HOME" else home / "pbs.conf")}
    assert "exit status 0" in padbpy("--trace", 88, rmgr="pbs", environ=environ).out


def test_ids_match_whole(site):
    for other in ("188.head", "880.head", "88.headless", "88[1].head", "88[10].head"):
        site.job(other, owner="bob", status=1)
    site.job("88.head.example", status=2)
    forged = line(2, "08:00:00", "88.head", ended(9)).strip()
    site.log(2, "08:00:00", "99.head", queued("bob", forged), "waits for ;Job;88.head;to end")
    for asked in ("88.head", "88.HEAD.example", "088.head@other:15001"):
        history = site.trace(asked)
        assert (history.exit_status, kinds(history)) == (2, "queued started ended")
    assert kinds(site.trace("88[1]")) == "queued started ended"
    assert "also that of" in notes(site.trace("88"))
    for asked in ("8", "88.other", "88[2]", "88.*", "", "(", "9" * 5000):
        with pytest.raises(UnknownJob):
            site.trace(asked)


def test_an_array(site):
    site.log(1, "10:00:00", "88[].head", queued())
    site.log(1, "10:00:09", "88[2].head", RUN, ended(2))
    element = site.trace("88[2]")
    assert (element.job.owner, element.exit_status) == ("ann", 2)
    whole = site.trace("88")
    assert (whole.job.id, whole.exit_status) == ("88[].head", None)
    assert "array" in notes(whole)


def test_an_id_that_was_used_again(site):
    site.job(owner="old", status=1)
    site.submit()
    site.job(day=20)
    history = site.trace()
    assert (history.job.owner, kinds(history)) == ("ann", "queued started ended")
    assert history.grid is None
    assert "also used on 2024-03-01" in notes(history)
    assert site.trace(GRID_ID).job.owner == "old"


def test_a_rerun_has_the_figures_of_its_last_run(site):
    site.log(1, "10:00:00", "88.head", queued(), f"{RUN} on exec_vnode (n1:ncpus=1)")
    site.log(1, "11:00:00", "88.head", "Job Rerun at request of root@head", ended(271))
    site.record(1, "11:00:00", "88.head", "R", "")
    assert (site.trace().job.state, site.trace().exit_status) == (None, None)
    site.log(1, "12:00:00", "88.head", RUN)
    assert site.trace().resources == model.UNKNOWN_RESOURCES
    site.log(1, "12:00:00", "88.head", "child reported success for job (dest=n7), rc=0")
    site.log(1, "13:00:00", "88.head", ended())
    history = site.trace()
    assert kinds(history) == "queued started requeued ended started ended"
    assert (history.job.hosts, history.exit_status) == (("n7",), 0)


def test_both_logs_tell_of_each_event_once(site):
    about = "user=ann group=lab jobname=a user=bob queue=long exec_host=n1/0-1+n2/0"
    about += " Resource_List.walltime=24:00:00 Resource_List.ncpus=3"
    site.log(1, "10:00:00", "88.head", queued(), RUN, "Job deleted at request of x@y", ended(271))
    for letter, text in (("Q", "queue=long"), ("S", about), ("D", "requestor=x@y")):
        site.record(1, "10:00:00", "88.head", letter, text)
    site.record(1, "10:09:00", "88.head", "E", f"{about} {ended(271)}")
    history = site.trace()
    assert kinds(history) == "queued started deleted ended"
    assert (history.job.hosts, history.job.group, history.signal) == (("n1", "n2"), "lab", 15)
    assert (history.resources.time_limit_seconds, history.notes) == (86400, ())
    (site.server / "20240301").unlink()
    alone = site.trace()
    assert (kinds(alone), alone.job.owner) == (kinds(history), "ann")


def test_a_job_that_was_deleted_while_queued(site):
    site.log(1, "10:00:00", "88.head", queued(), "Job deleted at request of ann@login")
    assert next(lines(site.trace(), 100)).endswith("deleted, never started")


def test_newer_formats(site):
    site.write(1, line(1, "10:00:00.123", "88", queued(), "08;PBS_Server.4760;Job"))
    site.write(1, line(1, "10:00:01.123456", "88", ended(cput="72000"), "0010;Server@head;Job"))
    assert site.trace("88.head").resources.cpu_seconds == 72000


def test_rotated_and_doubled_days(site):
    site.job()
    site.submit()
    first, second = sorted(site.server.iterdir())
    first.with_suffix(".gz").write_bytes(gzip.compress(first.read_bytes()))
    second.with_suffix(".1.gz").write_bytes(gzip.compress(second.read_bytes())[:-6])
    second.unlink()
    start, rest = site.gatekeeper.read_bytes().split(b"\n", 1)
    site.gatekeeper.with_suffix(".log.2.gz").write_bytes(gzip.compress(start + b"\n"))
    site.gatekeeper.write_bytes(rest)
    history = site.trace()
    assert (kinds(history), history.grid.address) == ("grid queued started ended", "127.0.0.7")
    assert ["ends early" in log.reason for log in history.missing] == [True]


def test_a_day_with_no_log_is_named(site):
    site.log(1, "10:00:00", "88.head", queued())
    site.log(3, "10:00:00", "88.head", "Job deleted at request of ann@login")
    assert "no log for 20240302" in notes(site.trace())
    assert site.trace().job.hosts is None


@pytest.mark.parametrize("after", ["", "\n", "\0\0\n", line(1, "11:00:00", "9.head", ended(3))])
def test_a_line_cut_anywhere_gives_no_wrong_figure(site, after):
    whole = line(1, "11:00:00", "88.head", ended(271)).strip()
    for cut in range(len(whole)):
        if after == "\n" and whole[:cut].endswith(("status=2", "status=27")):
            continue  # nothing tells these from whole lines
        text = "\xff\0" + line(1, "10:00:00", "88.head", queued()) + whole[:cut] + after
        (site.server / "20240301").write_bytes(text.encode("latin-1"))
        history = site.trace()
        assert (history.job.owner, history.exit_status) in (("ann", None), ("ann", 271))
        assert history.resources.cpu_seconds in (None, 72000)
        assert history.resources.peak_memory_bytes in (None, 2 << 20)
        assert history.resources.elapsed_seconds in (None, 75605)


def test_a_line_written_after_part_of_another(site):
    site.write(1, line(1, "10:00:00", "9.head", queued("bob"))[:-20])
    site.log(1, "10:00:00", "88.head", queued())
    assert site.trace().job.owner == "ann"


def test_a_talkative_job_fits_one_screen(site):
    site.log(1, "10:00:00", "88.head", queued(), *["Job Modified"] * 50, RUN)
    site.log(1, "11:00:00", "88.head", *(f"remark {n}" for n in range(2500)), ended())
    history = site.trace()
    assert (len(history.events), history.events[1].repeats) == (2000, 50)
    text = list(lines(history, 100))
    assert len(text) < 35
    assert any("Ended" in one for one in text)


def test_only_pbs_submissions_are_linked(site):
    site.job()
    site.submit("88", manager="fork")
    site.submit("88.other", pid=8)
    assert site.trace().grid is None


def test_a_grid_job_that_was_submitted_twice(site):
    for day, job in ((1, "88.head"), (5, "99.head")):
        site.job(job, day)
        site.submit(job, day, pid=day)
    history = site.trace(GRID_ID)
    assert (history.job.id, history.grid.account) == ("99.head", "pool5")
    assert "88.head" in notes(history)
    with pytest.raises(UnknownJob):
        site.trace(GRID_ID[:-1])


def test_the_address_is_resolved_on_request(site, monkeypatch):
    site.job()
    site.submit()
    monkeypatch.setattr(socket, "gethostbyaddr", lambda address: (f"name-of-{address}", [], []))
    assert site.trace().grid.address_name is None
    assert site.trace(resolve=True).grid.address_name == "name-of-127.0.0.7"

    def refuse(address):
        raise socket.herror

    monkeypatch.setattr(socket, "gethostbyaddr", refuse)
    assert "no name was found" in notes(site.trace(resolve=True))


@pytest.mark.parametrize(
    ("elapsed", "cpu", "memory", "doubted"),
    [
        (75600, 0, 0, "cpu memory"),
        (75600, 70000, 0, "memory"),
        (75600, 0, 4 << 20, ""),  # it slept
        (10, 0, 0, ""),
        (75600, None, None, ""),
        (10, 1 << 32, 1 << 63, "cpu memory"),
    ],
)
def test_credibility(elapsed, cpu, memory, doubted):
    found = implausible(Resources(elapsed, cpu, memory, None, 1, None, None), nodes=None)
    assert " ".join(found) == doubted


MESSAGES = [queued(), RUN, ended(), "Job Rerun", "Job deleted", "exec_host=[", "owner=@", "x='"]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(" QSRDEAL"), st.sampled_from(MESSAGES), st.integers(0, 120)),
        min_size=1,
    )
)
def test_any_lines_give_a_history_that_can_be_saved(tmp_path_factory, entries):
    site = Site(tmp_path_factory.mktemp("site"))
    for index, (letter, message, cut) in enumerate(entries):
        where = (1, f"{index % 24:02}:00:00", "88.head")
        if letter == " ":
            site.log(*where, message[:cut])
        else:
            site.record(*where, letter, message[:cut])
    history = site.trace()
    assert unpack(model.History, pack(history)) == history
    assert list(lines(history, 80))


@pytest.mark.parametrize("number", [None, 0, -1, 10**400])
def test_the_view_takes_any_figures(number):
    job = model.TracedJob("", "", "finished", None, ("", "[", "n" + "9" * 5000))
    grid = model.Grid("", None, None, None, "a", number, number)
    event = model.Event("", "started", "", "", job.hosts, number or 0)
    used, doubts = model.Resources(*[number] * 7), {"cpu": "", "x": ""}
    history = model.History(job, None, None, number, number, used, (event,), grid, (), doubts)
    assert list(lines(history, 0))


@pytest.mark.parametrize(
    ("placed", "cpus"),
    [
        ("exec_host=n1/0-3+n2/0-3", 8),
        ("exec_host=n1/1+n1/0", 2),
        ("exec_host=n1/0*4+n2/0*2", 6),
        ("exec_host=n1/0 Resource_List.ncpus=8", 8),
    ],
)
def test_cores_are_counted_from_the_hosts(site, placed, cpus):
    site.record(1, "10:00:00", "88.head", "E", f"user=ann {placed} {ended()}")
    assert site.trace().resources.cpus == cpus


@pytest.mark.parametrize(
    ("cput", "mem", "doubted", "said"),
    [
        ("900:00:00", "900gb", ["cpu", "memory"], "900 times the memory allowed"),
        ("04:00:00", "1gb", [], "more than its cores could give"),
        ("01:00:00", "3gb", [], "over the limit"),
    ],
)
def test_more_than_the_job_was_given(site, cput, mem, doubted, said):
    end = ended(cput=cput, mem=mem).replace("21:00:05", "01:00:00")
    site.record(1, "10:00:00", "88.head", "E", f"exec_host=n1/0 Resource_List.mem=1gb {end}")
    history = site.trace()
    assert [*history.not_credible] == doubted
    assert said in " ".join(" ".join(lines(history, 100)).split())
