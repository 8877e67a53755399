import subprocess
import sys
from dataclasses import fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.config import load
from padbpy.config.load import load_settings
from padbpy.config.settings import READERS, WITHOUT_EFFECT, Settings, describe_settings
from padbpy.errors import UsageError
from tests.support import ROOT

CLEAN = "scripts = bash,Run.sh\nstack-shows-locals = yes\nunwinder = gdb-attach\ntimeout = 2m\n"
READING = Settings(
    scripts=("bash", "Run.sh"), stack_shows_locals=True, unwinder="gdb-attach", timeout=120.0
)


@pytest.fixture(autouse=True)
def site_file(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "SITE_FILE", str(tmp_path / "padb.conf"))
    return tmp_path / "padb.conf"


@pytest.fixture
def read(site_file):
    def read(content):
        site_file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings([], norc=True, environ={})

    return read


def options(*given):
    return load_settings(given, norc=True, environ={})[0]


def test_defaults():
    settings = options()
    assert settings == Settings()
    assert settings.scripts == ("bash", "sh", "dash", "ash", "perl", "xterm")
    assert settings.launch_mode == ("local", "rmgr", "ssh")
    assert (settings.rmgr, settings.timeout, settings.debuginfod) == (None, 30, False)


def test_later_sources_win(tmp_path, site_file):
    site_file.write_text("fanout=1\ntimeout=1\ngdb-budget=1\nconnect-timeout=1\n")
    (tmp_path / ".padbrc").write_text("timeout=2\ngdb-budget=2\nconnect-timeout=2\n")
    (tmp_path / "other").write_text("fanout=9\n")
    environ = {"HOME": str(tmp_path), "PADB_GDB_BUDGET": "3", "PADB_CONNECT_TIMEOUT": "3"}

    def numbers(**flags):
        found, warnings = load_settings(["connect_timeout=4"], environ=environ, **flags)
        assert warnings == []
        return found.fanout, found.timeout, found.gdb_budget, found.connect_timeout

    assert numbers() == (1, 2, 3, 4)
    assert numbers(norc=True) == (1, 1, 3, 4)
    assert numbers(config_file=str(tmp_path / "other")) == (9, 2, 3, 4)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        *[CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")],
        CLEAN.encode("utf-32"),
        ("# caf\u00e9\n" + CLEAN.replace("\n", " # \u201c\u00e9\u201d\n")).encode("cp1252"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" = ", ": "),
        CLEAN.replace("-", "_"),
        CLEAN.replace("=", "\uff1d").replace(",", "\uff0c"),
        CLEAN.replace("-", "\u2013"),
        CLEAN.upper().replace("BASH,RUN.SH", "bash,Run.sh"),
        CLEAN.replace(",", " , ").replace(".sh", ".sh,"),
        CLEAN.replace(",", " "),
        CLEAN.replace("\n", "  # it's x = 'y'\n\n  "),
        CLEAN.replace("= ", '= "').replace("\n", '" # a "note"\n'),
        CLEAN.replace("= ", "= \u201c").replace("\n", "\u201d\n"),
        CLEAN.replace("bash,Run.sh", "['bash', \"Run.sh\"]"),
        "; a note\n" + CLEAN.replace("2m", "120 seconds"),
    ],
    ids=lambda _: "",
)
def test_files_as_typed(read, content):
    assert read(content) == (READING, [])


@pytest.mark.parametrize("line", ["timeout\u00a0= 2m", "gdb = /opt/caf\u00e9/gdb"])
def test_a_setting_in_another_encoding_is_named_and_not_misread(read, line):
    with pytest.raises(UsageError, match=r"padb\.conf:2: .* not UTF-8"):
        read(f"# caf\u00e9\n{line}\n".encode("cp1252"))


@pytest.mark.parametrize("key", ["site-note", "edb"])
def test_another_encoding_in_a_value_that_is_ignored_is_only_a_warning(read, key):
    settings, (warning,) = read(f"{key} = caf\u00e9\ntimeout = 2m\n".encode("cp1252"))
    assert settings.timeout == 120 and key in warning


@pytest.mark.parametrize(
    ("option", "name", "value"),
    [
        ("rmgr=SLURM", "rmgr", "slurm"),
        ("rmgr=orte", "rmgr", "mpirun"),
        ("rmgr=local-fd", "rmgr", "local"),
        ("recent=7d", "recent", 7 * 86400),
        ("recent=1d02h", "recent", 26 * 3600),
        ("timeout=1m 30s", "timeout", 90),
        ("rmgr=", "rmgr", None),
        ("scripts=", "scripts", ()),
        ("remote-shell=ssh -o 'User x'", "remote_shell", "ssh -o 'User x'"),
        ("remote-shell=\u201cssh -p 22\u201d", "remote_shell", "ssh -p 22"),
        ("launch-mode=pdsh,Local,clush", "launch_mode", ("pdsh", "local", "clush")),
        ("slurm-job-step=0", "slurm_job_step", "0"),
        ("slurm-job-step=Batch", "slurm_job_step", "batch"),
        ("pbs-server=head:15001", "pbs_server", "head:15001"),
        ("stack-strip-above=operator new, f", "stack_strip_above", ("operator new", "f")),
        ("timeout=500ms", "timeout", 0.5),
        ("gdb-budget=0", "gdb_budget", 0),
        ("gdb=/opt/a#b/gdb", "gdb", "/opt/a#b/gdb"),
        ("debuginfod=Enabled", "debuginfod", True),
    ],
)
def test_values(option, name, value):
    assert getattr(options(option), name) == value


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("debuginfod = perhaps", "yes or no"),
        ("timeout = 1,5", "2.5s"),
        ("timeout = nan", "2.5s"),
        ("timeout = 1h30", "2.5s"),
        ("timeout = 1.2.3", "2.5s"),
        ("timeout = 0", "above zero"),
        ("timeout = 9999999999", "at most"),
        ("rmgr = slurm.", "--list-rmgrs"),
        ("fanout = 0", "1 or more"),
        ("launch-mode = shh", "did you mean ssh?"),
        ("scripts = bash ; a note", "commas"),
        ("scripts = bash rmgr = pbs", "one setting"),
        ("pbs-server = -x", "host name"),
        ("gdb = a\x1bb", "control characters"),
    ],
)
def test_a_bad_value_names_file_line_and_fix(read, site_file, line, fix):
    with pytest.raises(UsageError) as caught:
        read(f"# site\r\n\r\n{line}\r\n")
    assert caught.value.message.startswith(f"{site_file}:3: {line.split()[0]} cannot be")
    assert fix in caught.value.remedy


def test_the_run_goes_on_past_unknown_keys_and_stray_lines(read, site_file):
    assert read("scirpts = a\nzzz = 1\nfanout 4\nfanout = 2\n") == (
        Settings(fanout=2),
        [
            f"{site_file}:1: unknown setting 'scirpts'; did you mean scripts?",
            f"{site_file}:2: unknown setting 'zzz'; padbpy -Ohelp lists the settings",
            f"{site_file}:3: ignored 'fanout 4'; write key = value",
        ],
    )


def test_what_padb_would_pass_over_only_warns(read):
    settings, warnings = read("launch-mode =\nmpi-dll = auto\n")
    assert settings == Settings()
    assert "local, rmgr, ssh" in warnings[0] and "mpi-dll = auto has no effect" in warnings[1]


@pytest.mark.parametrize(
    ("written", "command"),
    [
        ('mail -s "Job #$PADBPY_JOB" me # or you', 'mail -s "Job #$PADBPY_JOB" me'),
        ("rm -r $TMP/#old; echo ${#x} \\# '#'", "rm -r $TMP/#old; echo ${#x} \\# '#'"),
        ("""'mail -s "#1" me' # it's quoted""", 'mail -s "#1" me'),
        ("# mail me", ""),
    ],
)
def test_a_comment_in_hang_command_is_the_shells(read, written, command):
    assert read(f"hang-command = {written}\n")[0].hang_command == command


def test_a_misspelt_variable_warns():
    assert load_settings([], norc=True, environ={"PADB_RMRG": "pbs"}) == (
        Settings(),
        ["PADB_RMRG: unknown setting 'RMRG'; did you mean rmgr?"],
    )


def test_bad_options_are_errors():
    with pytest.raises(UsageError) as caught:
        options("timeuot=3")
    assert caught.value.remedy == "did you mean timeout?"
    with pytest.raises(UsageError, match="gives no value"):
        options("timeout")
    assert options("help") == Settings()


def test_padb_keys_without_effect_are_not_misspellings():
    assert not WITHOUT_EFFECT & READERS.keys()
    assert load_settings(["prun_timeout=5"], norc=True, environ={}) == (
        Settings(),
        ["-O: padb's setting prun-timeout has no effect in padbpy"],
    )


def test_only_a_file_that_was_asked_for_must_be_readable(tmp_path, site_file):
    (tmp_path / "binary").write_bytes(b"\x7fELF\0\0")
    (tmp_path / "large").write_text("#" * 2_000_000)
    site_file.mkdir()
    for name in ("absent", "binary", "large", "padb.conf"):
        with pytest.raises(UsageError, match="cannot read settings from"):
            load_settings([], config_file=str(tmp_path / name), norc=True, environ={})
    assert load_settings([], environ={"HOME": str(tmp_path)})[1] == [
        f"cannot read settings from {site_file}: Is a directory"
    ]


def test_help_reads_back_as_a_file(read):
    settings = options("gdb=/opt/a#b/gdb", "timeout=2.5", "rmgr=pbs", "scripts=")
    assert read(describe_settings(settings)) == (settings, [])


def test_every_setting_is_documented():
    manual = (ROOT / "docs" / "reference" / "settings.md").read_text()
    assert [f.name for f in fields(Settings) if f"`{f.name.replace('_', '-')}`" not in manual] == []


def test_difflib_is_imported_only_for_a_mistake():
    code = "import sys, padbpy.config.load; print('difflib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@given(st.sampled_from(sorted(READERS)), st.text())
def test_any_value_is_read_or_refused(key, text):
    try:
        options(f"{key}={text}")
    except UsageError as error:
        assert key in error.message and error.remedy
