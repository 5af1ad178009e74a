import subprocess
import sys

from . import ROOT


def python(code, *arguments):
    """Runs code in a process of its own, and returns what it prints."""
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout
