import base64
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padbpy.launch.ssh_config import about, judge, matches, name_of, parse
from tests.support import require_command

KEY = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes(range(32))
OURS = f"ssh-ed25519 {base64.b64encode(KEY).decode()}"
OTHER = f"ssh-ed25519 {base64.b64encode(KEY[:-1] + b'x').decode()}"


@pytest.mark.parametrize(
    ("text", "port", "verdict"),
    [
        (f"* {OURS} a comment", 22, "known"),
        (f"a,V? {OURS}\r\n", 22, "known"),
        (f"v5 {OTHER}\nv5 {OURS}", 22, "known"),
        (f"[v5]:2222 {OURS}", 2222, "known"),
        (f"[v5]:2222 {OURS}", 22, "unknown"),
        (f"v[5-6] {OURS}", 22, "unknown"),
        (f"*,!v5 {OURS}", 22, "unknown"),
        (f"!v6 {OURS}", 22, "unknown"),
        (f"#,v5 {OURS}\nv5 ssh-ed25519 ?\n@new v5 {OURS}", 22, "unknown"),
        (f"v5 {OTHER}", 22, "changed"),
        (f"v5 {OURS}\n@revoked * {OURS}", 22, "revoked"),
        (f"@cert-authority * {OURS}", 22, "certified"),
    ],
)
def test_verdicts(text, port, verdict):
    assert judge(about(parse(text), name_of("V5", port)), KEY) == verdict


def test_names_that_ssh_has_hashed(tmp_path):
    file = tmp_path / "known_hosts"
    file.write_text(f"v5 {OURS}\n[v6]:2222 {OURS}\n")
    subprocess.run([require_command("ssh-keygen"), "-qHf", file], check=True, capture_output=True)
    entries = parse(file.read_text())
    assert all(entry.names.startswith("|1|") for entry in entries)
    assert [len(about(entries, name)) for name in ("v5", "[v6]:2222", "v6")] == [1, 1, 0]


@settings(max_examples=60)
@given(
    patterns=st.lists(st.from_regex(r"!?[ab.*?]{1,3}", fullmatch=True), min_size=1, max_size=3),
    name=st.text("ab.", min_size=1, max_size=3),
)
def test_patterns_mean_what_they_mean_to_ssh(tmp_path_factory, patterns, name):
    file = tmp_path_factory.getbasetemp() / "patterns"
    file.write_text(f"{','.join(patterns)} {OURS}\n")
    found = subprocess.run([require_command("ssh-keygen"), "-F", name, "-f", file], stdout=-1)
    assert matches(",".join(patterns), name) == bool(found.stdout)


@given(st.lists(st.text() | st.sampled_from(["@revoked", "|1|a|b", "|1|", "*", "\n", OTHER])))
def test_no_text_vouches_for_a_key_that_it_lacks(words):
    assert judge(about(parse(" ".join(words)), "v5"), KEY) not in ("known", "revoked")
