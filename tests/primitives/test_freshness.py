import os
import subprocess
import sys

import pytest

FILES = {
    "__init__.py": "",
    "constants.py": "SHIFT = 100\n",
    "unrelated.py": "def plain(): return 1\n",
    "far.py": "from gpudep.primitives.cpu.compiler import inline\n@inline\ndef one(): return 1\n",
    "near.py": """
from gpudep.primitives.cpu.compiler import inline
from loops import far
@inline
def twice(): return 2 * far.one()
""",
    "main.py": """
from gpudep.primitives.cpu.compiler import loop
from loops.constants import SHIFT
from loops.near import twice
from loops.unrelated import plain
@loop
def total(): return twice() + SHIFT
""",
}


@pytest.mark.slow
def test_a_cached_loop_is_compiled_again_only_when_what_it_inlines_has_changed(tmp_path):
    (package := tmp_path / "loops").mkdir()
    for name, text in FILES.items():
        (package / name).write_text(text)

    def value_and_cache_hits(edited, old, new):
        (package / edited).write_text(FILES[edited].replace(old, new))
        program = "from loops.main import total; print(total(), len(total.stats.cache_hits))"
        paths = os.pathsep.join([str(tmp_path), *sys.path])
        command, env = [sys.executable, "-B", "-c", program], os.environ | {"PYTHONPATH": paths}
        return tuple(map(int, subprocess.check_output(command, env=env).split()))

    assert value_and_cache_hits("main.py", "", "") == (102, 0)
    assert value_and_cache_hits("unrelated.py", "return 1", "return 2") == (102, 1)
    assert value_and_cache_hits("far.py", "return 1", "return 3") == (106, 0)
    assert value_and_cache_hits("constants.py", "100", "200") == (206, 0)
