"""The ways to install, tried from outside the checkout. They fetch the build tools and compile."""

import os
import subprocess
import sys

import pytest

from support import ROOT

pytestmark = pytest.mark.downloads
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def call(*command, folder, **environment):
    done = subprocess.run(command, cwd=folder, env=CLEAN | environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    call(sys.executable, "-m", "venv", "env", folder=folder)
    call(folder / "env/bin/pip", "install", "build", "pillow", folder=folder)
    return folder


def assert_installs(home, source, **environment):
    call(home / "env/bin/pip", "uninstall", "--yes", "sampan", folder=home)
    call(home / "env/bin/pip", "install", "--no-cache-dir", source, folder=home, **environment)
    result = call(home / "env/bin/sampan", "run", ROOT / "configs/digits.yaml", ROOT / "models/seven.png", folder=home)
    assert result.split()[3] == "seven"


def test_a_wheel_built_from_the_sdist(home):
    call(home / "env/bin/python", "-m", "build", "--outdir", home / "dist", ROOT, folder=home)
    [wheel] = home.glob("dist/sampan-*-py3-none-*.whl")
    assert_installs(home, wheel)


@pytest.mark.parametrize("source", [str(ROOT), f"git+file://{ROOT}"], ids=["folder", "git"])
def test_from_source(home, source):
    assert_installs(home, source, SKBUILD_CMAKE_DEFINE="SAMPAN_KERNEL_SETS=baseline")
