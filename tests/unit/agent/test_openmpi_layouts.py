"""The table of layouts, the other sources of them, and the script that joins the two."""

import glob
import io
import json
import os
import shutil
import struct
import subprocess
import sys
from types import SimpleNamespace

import pytest

from padbpy.agent.capture.elf import ElfFile
from padbpy.agent.mpi.openmpi import dwarf, reader
from padbpy.agent.mpi.openmpi.dwarf import UNIT, from_dwarf
from padbpy.agent.mpi.openmpi.layout import FIELDS, NoLayout, known_builds
from padbpy.agent.mpi.openmpi.objects import Types
from tests.support import ROOT, require, require_command, state, wait_for


@pytest.fixture(scope="module")
def debian():
    """Debian's library, which is stripped but has its internal headers."""
    found = glob.glob("/usr/lib/*-linux-gnu/openmpi/include")
    require(found, "Debian's libopenmpi-dev")
    path = os.path.realpath(f"{found[0]}/../../libmpi.so.40")
    query = [require_command("/usr/bin/ompi_info"), "--version"]
    version = subprocess.run(query, capture_output=True, text=True).stdout.split()[2][1:]
    layout = reader.of_headers(path, version)
    return SimpleNamespace(path=path, include=found[0], version=version, layout=layout)


def test_every_row_has_every_field_within_its_struct():
    wanted = {
        f"{name}.{field}": code for name in FIELDS for field, (_, code) in FIELDS[name].items()
    }
    for _, layout in known_builds():
        assert layout.sizes.keys() == FIELDS.keys()
        assert layout.places.keys() == wanted.keys()
        for field, (offset, width) in layout.places.items():
            assert 0 <= offset <= layout.sizes[field.partition(".")[0]] - width
            assert wanted[field] == "x" or width == struct.calcsize(wanted[field])
        Types(layout)


def test_sizes_tell_apart_the_rows_of_a_series():
    keys = [(versions[0].rpartition(".")[0], row.signature) for versions, row in known_builds()]
    assert len(set(keys)) == len(keys)
    assert {series for series, _ in keys} == {"4.0", "4.1", "5.0"}


def test_the_script_gives_what_the_table_has(debian, tmp_path):
    output = tmp_path / "layouts.json"
    script = [sys.executable, ROOT / "scripts/openmpi-layouts"]
    subprocess.run([*script, "--output", output, debian.path], check=True)
    rows = [row for row in json.loads(output.read_text()) if debian.version in row["versions"]]
    assert debian.layout.places in [row["places"] for row in rows]
    refused = subprocess.run([*script, "--output", output, sys.executable], capture_output=True)
    assert refused.returncode == 1
    assert b"Traceback" not in refused.stderr


@pytest.mark.parametrize("flags", ["-gdwarf-2 -gstrict-dwarf", "-gdwarf-5 -gz"])
def test_a_library_that_describes_itself(debian, tmp_path, flags):
    (tmp_path / UNIT).write_text(dwarf._SOURCE.format(*debian.version.split(".")))
    (tmp_path / "other.c").write_text("struct ompi_group_t { char decoy; } decoy;\n")
    command = [require_command("gcc"), "-shared", "-fPIC", "-fno-eliminate-unused-debug-types"]
    command += [f"-I{debian.include}", f"-I{debian.include}/openmpi", *flags.split()]
    subprocess.run([*command, "other.c", UNIT, "-o", "libmpi.so"], cwd=tmp_path, check=True)
    with open(tmp_path / "libmpi.so", "rb") as file:
        image = SimpleNamespace(elf=ElfFile(file.fileno()), path=file.name)
        assert reader.choose(image, "4.9.0", debian.layout.signature) == debian.layout
        with pytest.raises(NoLayout, match="sizes that it runs with"):
            reader.choose(image, "4.9.0", (1,) * 6)


def test_rubbish_for_debug_information():
    with pytest.raises(NoLayout, match="cannot be read"):
        from_dwarf(io.BytesIO(b"\x7fELF\x02\x01" + bytes(range(200))))


def test_headers_of_another_version(debian):
    with pytest.raises(NoLayout, match="another version"):
        reader.of_headers(debian.path, "4.9.0")


def test_no_headers(tmp_path):
    with pytest.raises(NoLayout, match="not installed"):
        reader.of_headers(f"{tmp_path}/lib/libmpi.so", "4.1.4")


def test_a_compiler_that_hangs_is_ended_with_its_children(debian, tmp_path, monkeypatch):
    compiler = tmp_path / "cc"
    compiler.write_text(
        f"#!/bin/sh\n{shutil.which('sleep')} 100 &\necho $! $PWD > {tmp_path}/child\nwait\n"
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(dwarf, "_COMPILE_SECONDS", 1)
    with pytest.raises(NoLayout, match="took over"):
        reader.of_headers(debian.path, debian.version)
    child, folder = (tmp_path / "child").read_text().split()
    wait_for(lambda: state(child) in "XZ", "the compiler's child to end")
    assert not os.path.exists(folder)
