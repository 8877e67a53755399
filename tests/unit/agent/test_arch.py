"""A processor stays behind its interface, and its decoder is loaded only on demand."""

import re
import subprocess
import sys
from pathlib import Path

import padbpy.agent
from padbpy.agent.arch import Decoder
from padbpy.agent.arch.aarch64 import AARCH64
from padbpy.agent.arch.x86_64 import X86_64


def abilities(elf_machine):
    decoder = Decoder(elf_machine)
    return [name for name in ("linkage", "dataflow", "interpreter") if getattr(decoder, name)]


def in_fresh_python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_a_decoder_offers_what_its_record_lists():
    assert abilities(X86_64.elf_machine) == ["linkage", "dataflow", "interpreter"]
    assert abilities(AARCH64.elf_machine) == list(AARCH64.abilities)
    assert abilities(0) == []


def test_calls_can_be_followed_without_capstone():
    assert in_fresh_python(
        "import sys; sys.modules['capstone'] = None\n"
        "from padbpy.agent.arch import Decoder\n"
        f"decoder = Decoder({X86_64.elf_machine})\n"
        "print(bool(decoder.linkage), decoder.dataflow, decoder.interpreter)"
    ) == ["True", "None", "None"]


def test_no_decoder_is_loaded_at_start_up():
    loaded = in_fresh_python("import sys, padbpy.agent.inspect.inspector; print(*sys.modules)")
    assert not [name for name in loaded if re.search(r"capstone|64\.\w+$|symbolic", name)]


def test_only_arch_names_a_register_or_a_processor():
    agent = Path(padbpy.agent.__file__).parent
    words = re.compile(r"\b(r[a-d]x|r[sbi]p|r[sd]i|x29|x30|x86.64|aarch64)\b", re.IGNORECASE)
    others = (path for path in agent.rglob("*.py") if agent / "arch" not in path.parents)
    assert not [path for path in others if words.search(path.read_text())]
