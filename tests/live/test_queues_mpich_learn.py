"""--learn-mpi, as a site would use it, on real builds."""

from dataclasses import replace

import pytest

from padbpy.agent.mpi.mpich import layouts
from padbpy.agent.mpi.mpich.layouts import Field
from padbpy.errors import PadbError
from padbpy.features.learn_mpi import learn
from tests.support.command import padbpy
from tests.support.jobs import OPEN_MPI, build, mpi_job
from tests.support.mpich_builds import INTEL, UNLISTED, loaded
from tests.support.mpich_table import learnt

pytestmark = pytest.mark.wide


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def learn_mpi(mpi, *flags, ranks=4, status=0):
    launcher = [mpi.tool("mpiexec"), *mpi.flags, "-n", ranks]
    return padbpy(*flags, "--learn-mpi", mpi.tool("mpicc"), "--", *launcher, status=status)


def test_a_build_that_is_not_in_the_table(tmp_path, monkeypatch):
    setting = f"-Ompi-layouts={tmp_path / 'site'}"
    with loaded(UNLISTED) as mpi:
        monkeypatch.setenv("UCX_TLS", "absent")
        before = set(tmp_path.iterdir())  # installing that build may have left something
        said = learn_mpi(mpi, setting).out
        assert "NETMOD=ucx the probe failed, so that network is left out" in said
        (path,) = (tmp_path / "site").iterdir()
        assert str(path) in said
        assert set(tmp_path.iterdir()) - before == {tmp_path / "site"}
        with mpi_job(mpi, 3, build("mpich_reordered.c", mpi)) as job:

            def queues(*flags):
                return padbpy("--json", "-Q", "-r", 0, *flags, job.id).document["ranks"][0][
                    "queues"
                ]

            without, with_it = queues(), queues(setting)
            path.write_text(path.read_text()[:-40])
            cut = queues(setting)
    assert without["communicators"] == with_it["communicators"] == cut["communicators"]
    assert without["receives"] is cut["receives"] is None
    assert "padbpy --learn-mpi" in without["reason"]
    assert f"{path} is cut short" in cut["reason"]
    (receive,) = with_it["receives"]
    assert [receive[key] for key in ("communicator", "peer", "tag")] == ["reversed", 2, 8]
    assert {(one["peer"], one["tag"]) for one in with_it["unexpected"]} == {(1, 7), (2, 7)}


@pytest.mark.parametrize("name", ["MPICH 3.4.3", "MPICH 4.3.2", INTEL])
def test_the_table_is_what_the_probe_finds(name):
    assert learnt(name) in layouts.shipped()


def test_a_layout_that_reads_a_wrong_value_is_refused(monkeypatch):
    def misfit(*runs, fit=learn.fit):
        layout = fit(*runs)
        posted = layout.request.posted
        wrong = replace(posted, tag=Field(posted.count.offset, 4))
        return replace(layout, request=replace(layout.request, posted=wrong))

    monkeypatch.setattr(learn, "fit", misfit)
    with pytest.raises(PadbError, match="was read as"):
        learnt("MPICH 3.4.3")


def test_the_wrong_number_of_ranks(tmp_path):
    with loaded("MPICH 4.0.2") as mpi:
        assert "a job of 2, and it needs 4" in learn_mpi(mpi, ranks=2, status=1).err
    assert not list(tmp_path.glob("**/*.json"))


def test_another_family(monkeypatch):
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    assert "MPICH family" in learn_mpi(OPEN_MPI, status=1).err


def test_a_new_folder_for_the_site_is_open_to_its_users(tmp_path):
    padbpy("-Ompi-layouts=site", "--learn-mpi", "false", "--", "false", status=1, umask=0o077)
    assert (tmp_path / "site").stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["mpicc", "mpiexec", "-n", "4"], 2, "on one node, after --"),
        (["'", "--", "mpiexec"], 2, "needs a C compiler"),
        (["/no/mpicc", "--", "mpiexec"], 1, "did not build the probe"),
        (["true", "--", "mpiexec"], 1, "did not build the probe"),
        (["mpicc.mpich", "--", "/no/mpiexec"], 1, "did not run the probe"),
        (["mpicc.mpich", "--", "mpiexec.mpich -n 4"], 1, "as separate words"),
        # As on a node that does not see the folder.
        (["mpicc.mpich", "--", "sh", "-c", '"$0" "$1" "$2" /no'], 1, "cannot use /no/variables"),
        (["mpicc.mpich", "-Ompi-layouts=/dev/null/x", "--", "true"], 1, "cannot write to"),
    ],
)
def test_mistakes(words, status, said):
    assert said in " ".join(padbpy("--learn-mpi", *words, status=status).err.split())
