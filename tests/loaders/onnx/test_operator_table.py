import subprocess
import sys

from generate import operator_table


def test_the_page_of_operators_is_current():
    """In a process of its own, since other tests register operators."""
    script = f"import runpy; print(runpy.run_path({operator_table.__file__!r})['page'](), end='')"
    page = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert operator_table.PAGE.read_text() == page, "run `python tools/generate/operator_table.py`"
