"""The words of a wrapper."""

import shlex

import pytest

from padbpy.config.load import load_settings
from padbpy.errors import UsageError
from padbpy.launch.identity import Wrapper


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("sg {group} -c {command}", ["sg", "a;{user}", "-c", "run 'x y'"]),
        ("nfnewgrp {group} {command}", ["nfnewgrp", "a;{user}", "run", "x y"]),
        ("sudo -n -u {user} {command}", ["sudo", "-n", "-u", "ann", "run", "x y"]),
        ("su {user} -lc 'nice {command}'", ["su", "ann", "-lc", "nice run 'x y'"]),
    ],
)
def test_names_and_arguments_stay_whole(template, words):
    assert Wrapper(tuple(shlex.split(template)), "ann", "a;{user}").around(["run", "x y"]) == words


@pytest.mark.parametrize("template", ["sg {group}", "sg {grp} -c {command}", "sg '{command}", ""])
def test_a_malformed_wrapper_is_refused(template):
    with pytest.raises(UsageError):
        load_settings([f"group-wrapper={template}"], config_file="/dev/null", norc=True)
