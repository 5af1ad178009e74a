"""Scripts in Paddle Inference's manner."""

import numpy as np
import pytest

from sampan import ConfigError, InputError
from sampan import paddle_inference as inference
from support.models import assert_same, noise
from support.processes import python
from support.program_files import combined, program
from support.programs import op

X, WEIGHTS = noise(4, 3), {"w": noise(3, 2)}
OPS = [op("mul", "X=x Y=w"), op("sequence_pool", "X=y", "Out=sums", pooltype="SUM")]
MODEL, PARAMETERS = program(OPS, {"x": ("float32", [-1, 3])}, WEIGHTS, "y sums"), combined(WEIGHTS)


@pytest.fixture
def files(tmp_path):
    paths = tmp_path / "net.pdmodel", tmp_path / "net.pdiparams"
    for path, content in zip(paths, (MODEL, PARAMETERS), strict=True):
        path.write_bytes(content)
    return paths


def from_memory():
    (config := inference.Config()).set_model_buffer(MODEL, len(MODEL), PARAMETERS, len(PARAMETERS))
    return config


def test_handles(files):
    folder = files[0].parent
    for config in (inference.Config(*files), inference.Config(folder), inference.Config(folder, "net"), from_memory()):
        predictor = inference.PredictorPool(inference.Config(config), 2).retrieve(1)
        x, (y, sums) = predictor.get_input_handle("x"), map(predictor.get_output_handle, predictor.get_output_names())
        assert (x.shape(), x.type()) == ([-1, 3], inference.DataType.FLOAT32)
        x.reshape([1, 3])
        x.copy_from_cpu(X)
        x.set_lod([[0, 1, 4]])
        assert predictor.run() and y.shape() == [4, 2]
        y.copy_to_cpu()[:] = 0
        assert_same(y.copy_to_cpu(), X @ WEIGHTS["w"])
        assert_same(sums.copy_to_cpu(), np.add.reduceat(X @ WEIGHTS["w"], [0, 1]))
        with pytest.raises(InputError, match="'y' is an output"):
            y.copy_from_cpu(X)


def test_options(files):
    config = inference.Config(*files)
    config.set_cpu_math_library_num_threads(1)
    config.switch_ir_optim(False)
    with pytest.warns(UserWarning, match="runs on the CPU"):
        config.enable_use_gpu(200, 0)
    model = inference.create_predictor(config)._inner._model
    assert (model.settings.threads, model.options["optimize"], config.use_gpu()) == (1, False, False)
    with pytest.raises(ConfigError, match="names no model"):
        inference.create_predictor(inference.Config())


def test_install_without_paddle(files):
    files[0].write_bytes(program(OPS[:1], {"x": ("float32", [-1, 3])}, WEIGHTS, "y"))
    code = """
import sys, sampan.paddle_inference
sampan.paddle_inference.install()
import paddle
from paddle import inference
from paddle.inference import Config, create_predictor
assert inference is paddle.inference is sampan.paddle_inference and not paddle.device.is_compiled_with_cuda()
print(create_predictor(Config(*sys.argv[1:])).run([[[1.0, 0, 0]]])[0].numpy()[0, 0])
"""
    assert float(python(code, *files)) == pytest.approx(WEIGHTS["w"][0, 0])
