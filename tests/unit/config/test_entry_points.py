"""Entry points are found as `importlib.metadata` finds them."""

import os
import sys
import zipfile
from importlib import metadata

import pytest

from padbpy.config import entry_points

GROUP = "padbpy.rmgr"


def files_of(folder, points):
    name = folder.partition("-")[0].removesuffix(".egg")
    about = "METADATA" if folder.endswith("dist-info") else "PKG-INFO"
    return {f"{folder}/{about}": f"Name: {name}\n", f"{folder}/entry_points.txt": points}


def install(place, folder, points):
    (place / folder).mkdir(parents=True)
    for name, text in files_of(folder, points).items():
        (place / name).write_text(text)


@pytest.mark.skipif(sys.version_info < (3, 10), reason="its entry_points takes no group")
def test_those_in_folders(tmp_path, monkeypatch):
    points = f"[other]\nno = a:B\n\n[{GROUP}]\n# old = a:C\n one=a.b:C.D [x]\r\n[last]\nnor = a:B\n"
    install(tmp_path / "near", "Site_One-2.0.dist-info", points)
    install(tmp_path / "far", "site.one-1.0.dist-info", f"[{GROUP}]\nshadowed = a:B\n")
    install(tmp_path / "far", "two.egg-info", f"[{GROUP}]\ntwo = a:B\nslurm = a:Slurm\n")
    (tmp_path / "far/three-1.egg-info").write_text("Name: three\n")
    folders = [str(tmp_path / name) for name in ("near", "absent", "far")]
    monkeypatch.setattr(sys, "path", [*sys.path, *folders])
    found = entry_points.declared(GROUP)
    assert found == {point.name: point.value for point in metadata.entry_points(group=GROUP)}
    assert (found["one"], found["slurm"]) == ("a.b:C.D [x]", "a:Slurm") and "local" in found


def test_one_in_an_archive(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "site.zip", "w") as archive:
        for name, text in files_of("zipped-1.dist-info", f"[{GROUP}]\nzipped = a:B\n").items():
            archive.writestr(name, text)
    monkeypatch.syspath_prepend(tmp_path / "site.zip")
    assert entry_points.declared(GROUP).keys() >= {"zipped", "local"}


@pytest.mark.parametrize("value", ["os:path.join", "os.path : join [extra]"])
def test_loading_one(value):
    assert entry_points.load(value) is os.path.join
