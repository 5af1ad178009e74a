"""What the build derives from a kernel's one description."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sampan import native
from sampan.graph.value import Value

NATIVE = Path(__file__).parents[2] / "native"
FLOATS = np.dtype(np.float32)


def kernel(fields, options=""):
    return f"typedef struct {{\n    {fields}\n}} sampan_new_args;\n\nKERNEL(new{options}) {{}}\n"


@pytest.fixture
def generate(tmp_path):
    """Runs the generator on a tree of the given kernel files alone."""
    shutil.copytree(NATIVE / "include", tmp_path / "include")
    shutil.copy(NATIVE / "generate.py", tmp_path)

    def run(cpu, cuda=""):
        for name, text in (("kernels/family/new.c", cpu), ("cuda/kernels/family/new.cu", cuda)):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        command = [sys.executable, "-S", tmp_path / "generate.py", "headers", tmp_path / "out"]
        return subprocess.run(command, capture_output=True, text=True)

    return run


def test_one_file_makes_a_kernel_and_one_more_its_cuda_form(generate, tmp_path):
    view = "#define SAMPAN_AXES 2\ntypedef struct { void *data; /* ; */ int64_t at[SAMPAN_AXES]; } sampan_view;\n"
    source = view + kernel("const float *a, *b; double c; const sampan_view in[2]; sampan_view out;")
    assert generate(source).returncode == 0
    listed = (tmp_path / "out/kernel_list.h").read_text()
    assert 'X(new, "-rr-r--r--w--")' in listed and "X(new, 0)" not in listed
    assert generate(source, "KERNEL(new) {}\n").returncode == 0
    assert "X(new, 0)" in (tmp_path / "out/kernel_list.h").read_text()


def test_formats_and_tiles_are_listed_once_and_numbered_alike_everywhere(generate, tmp_path):
    formats = "FORMAT(int4, .item_values = 1);\nFORMAT(f16, .item_values = 1);\n"
    tile = "#ifdef WITH_UNIT\nTILE(unit, f16, .rows = 32);\n#else\nNO_TILE(unit);\n#endif\n"
    assert generate(kernel("float *out;") + formats + tile).returncode == 0
    listed = (tmp_path / "out/kernel_list.h").read_text().replace("\\\n    ", "")
    assert "FOR_EACH_FORMAT(X) X(f16) X(int4)\n" in listed and "FOR_EACH_TILE(X) X(unit)\n" in listed
    assert "SAMPAN_FORMAT_F16 0\n#define SAMPAN_FORMAT_INT4 1\n" in (tmp_path / "out/kernel_arguments.h").read_text()


def test_another_body_leaves_the_headers_untouched(generate, tmp_path):
    times = []
    for source in (kernel("float *out;"), kernel("float *out; /* the result */").replace("{}", "{ *args->out = 1; }")):
        assert generate(source).returncode == 0
        times.append({path.name: path.stat().st_mtime_ns for path in (tmp_path / "out").iterdir()})
    assert times[0] == times[1] and len(times[0]) == 2


@pytest.mark.parametrize(
    ("cpu", "cuda", "message"),
    [
        ("KERNEL(new) {}\n", "", "no file declares `typedef struct { ... } sampan_new_args;`"),
        (kernel("float *out;").replace("KERNEL", "static void"), "", "no KERNEL takes sampan_new_args"),
        (kernel("float *out;"), "KERNEL(other) {}\n", "only CUDA has a KERNEL for other"),
        (kernel("float *out; float scale;"), "", "`float scale` in sampan_new_args must be"),
        (kernel("float *out, scale;"), "", "`float *out, scale` in sampan_new_args must be"),
        (kernel("float **out;"), "", "`float **out` in sampan_new_args must be"),
        (kernel("float *out; int64_t shape[RANK];"), "", "`int64_t shape[RANK]` in sampan_new_args must be"),
        (kernel("const float *in, *out;"), "", "new writes nothing"),
        (kernel("float *in, *out;", ", .in_place = true"), "", "all its pointers but one must be const"),
    ],
)
def test_a_wrong_description_fails_the_build(generate, cpu, cuda, message):
    done = generate(cpu, cuda)
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(("name", "written"), [("gather_at", "rows"), ("scatter_at", "table")])
def test_python_learns_what_a_step_writes(name, written):
    values = {field: Value.dense((2,), FLOATS) for field in ("table", "rows", "indices")}
    arguments = {"table": values["table"], "rows": values["rows"], "at": {"indices": values["indices"]}}
    operands = native.kernel(name).encode(arguments, [0, 0, 0])
    assert len(operands) == 3
    assert [value for _, value, writes in operands if writes] == [values[written]]
