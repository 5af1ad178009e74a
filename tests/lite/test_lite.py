"""Scripts in Paddle-Lite's manner."""

import warnings

import numpy as np
import pytest

from sampan import ConfigError, InputError, ModelError
from sampan.lite import (
    CxxConfig,
    LightPredictor,
    MobileConfig,
    Opt,
    Place,
    PowerMode,
    PrecisionType,
    TargetType,
    create_paddle_predictor,
)
from support.models import assert_same, noise
from support.program_files import combined, program
from support.programs import op
from support.saved import unpacked

pytestmark = pytest.mark.filterwarnings("error")
WEIGHTS = {"w": noise(3, 2)}
OPS = [op("mul", "X=x Y=w"), op("sequence_pool", "X=y", "Out=sums", pooltype="SUM")]
MODEL, PARAMETERS = program(OPS, {"x": ("float32", [-1, 3])}, WEIGHTS, "y sums"), combined(WEIGHTS)


@pytest.fixture
def predictor():
    config = CxxConfig()
    config.set_model_buffer(MODEL + b"spare", len(MODEL), PARAMETERS, len(PARAMETERS))
    assert config.is_model_from_memory()
    return create_paddle_predictor(config)


@pytest.mark.parametrize("by_files", [False, True])
def test_a_typical_script(tmp_path, by_files):
    (tmp_path / "model").write_bytes(MODEL)
    (tmp_path / ("other" if by_files else "params")).write_bytes(PARAMETERS)
    config = CxxConfig()
    config.set_model_dir("the files win" if by_files else str(tmp_path))
    if by_files:
        config.set_model_file(str(tmp_path / "model"))
        config.set_param_file(str(tmp_path / "other"))
    config.set_valid_places([Place(TargetType.X86, percision=PrecisionType.FP32), Place(TargetType.OpenCL)])
    config.set_threads(3)
    config.set_power_mode(PowerMode.LITE_POWER_NO_BIND)
    predictor = create_paddle_predictor(config)
    assert config.threads() == predictor.predictor.context.settings.threads == 3
    assert (predictor.get_input_names(), predictor.get_output_names()) == (["x"], ["y", "sums"])
    given, result = predictor.get_input(0), predictor.get_output_by_name("y")
    for rows in (4, 2):
        given.from_numpy(noise(rows, 3))
        given.set_lod([[0, 1, rows]])
        assert predictor.run() is None
        assert_same(result.numpy(), noise(rows, 3) @ WEIGHTS["w"])
        assert (result.shape(), result.lod(), predictor.get_output(1).shape()) == ([rows, 2], [[0, 1, rows]], [2, 2])
    assert (result.precision(), result.target()) == (PrecisionType.FP32, TargetType.Host)


def test_data_as_lists(predictor):
    given = predictor.get_input_by_name("x")
    given.resize([1, 3])
    given.set_float_data([1, 0, 0])
    given.set_lod([[0, 1]])
    predictor.run()
    assert predictor.get_output(0).float_data() == WEIGHTS["w"][0].tolist()
    given.resize([3, 1])
    assert given.numpy().tolist() == [[1], [0], [0]]


def test_mistakes_raise(predictor):
    given = predictor.get_input(0)
    given.resize([2, 3])
    for message, mistake in {
        r"float32 tensor of \[2, 3\]": lambda: given.set_float_data([1.0]),
        "overflow": lambda: given.set_float_data([1e300] * 6),
        "holds float32, not int32": given.int32_data,
        "cannot have the shape": lambda: given.resize([-1, 3]),
        "is an output": lambda: predictor.get_output(0).from_numpy(np.zeros(1)),
        "no input 'z'": lambda: predictor.get_input_by_name("z"),
        "has no LoD": predictor.run,
    }.items():
        with pytest.raises(InputError, match=message):
            mistake()
    for message, mistake in {
        "names no model": lambda: create_paddle_predictor(CxxConfig()),
        "list of valid places": lambda: CxxConfig().set_valid_places([Place(TargetType.Unk)]),
        "takes the model's bytes": lambda: CxxConfig().set_model_buffer(MODEL, len(MODEL) + 1, b"", 0),
    }.items():
        with pytest.raises(ConfigError, match=message):
            mistake()


@pytest.mark.parametrize(
    ("setter", "value", "message"),
    [
        ("set_valid_places", [Place(TargetType.OpenCL)] * 2 + [Place(TargetType.ARM)], "no OpenCL back end"),
        ("set_valid_places", [Place(TargetType.XPU), Place(TargetType.Metal)], "no XPU or Metal back end"),
        ("set_valid_places", [Place(TargetType.ARM, PrecisionType.FP16)], "precision has no effect"),
        ("set_power_mode", PowerMode.LITE_POWER_HIGH, "set_power_mode has no effect"),
        ("add_discarded_pass", "lite_fc_fuse_pass", "add_discarded_pass has no effect"),
        ("set_nnadapter_device_names", ["npu"], "no NNAdapter back end"),
    ],
)
def test_what_means_nothing_here_warns_once_at_the_callers_line(setter, value, message):
    with pytest.warns(UserWarning, match=message) as caught:
        getattr(CxxConfig(), setter)(value)
    assert [warning.filename for warning in caught] == [__file__]


def model_folder(folder):
    folder.mkdir(parents=True)
    (folder / "model").write_bytes(MODEL)
    (folder / "params").write_bytes(PARAMETERS)
    return str(folder)


def sums(predictor):
    predictor.get_input(0).from_numpy(noise(4, 3))
    predictor.get_input(0).set_lod([[0, 1, 4]])
    predictor.run()
    return predictor.get_output(1).numpy().tobytes()


def test_optimised_models_load_through_a_mobile_config(tmp_path, predictor):
    predictor.save_optimized_model(str(tmp_path / "saved"))
    Opt().run_optimize(model_folder(tmp_path / "set/one"), "", "", "naive_buffer", "arm, x86", str(tmp_path / "opt"))
    opt = Opt()
    opt.set_modelset_dir(tmp_path / "set")
    opt.set_optimize_out(tmp_path / "all")
    opt.run()
    for name in ("saved.nb", "opt.nb", "all/one.nb"):
        by_file, by_buffer = MobileConfig(), MobileConfig()
        by_file.set_model_from_file(str(tmp_path / name))
        by_buffer.set_model_from_buffer((tmp_path / name).read_bytes())
        assert (by_file.is_model_from_memory(), by_buffer.is_model_from_memory()) == (False, True)
        for light in map(create_paddle_predictor, (by_file, by_buffer)):
            assert type(light) is LightPredictor
            assert sums(light) == sums(predictor)


@pytest.mark.parametrize(
    ("calls", "precision"),
    [
        ({"set_quant_model": [False], "set_quant_type": ["QUANT_INT8"]}, "fp32"),
        ({"set_quant_model": [True], "set_quant_type": ["QUANT_INT8"], "enable_fp16": []}, "int8"),
        ({"set_quant_model": [True]}, "bf16"),
        ({"enable_fp16": []}, "bf16"),
    ],
)
def test_opt_quantises(tmp_path, calls, precision):
    warnings.filterwarnings("ignore", ".*no bfloat16 instructions")
    opt = Opt()
    opt.set_model_dir(model_folder(tmp_path / "model"))
    opt.set_optimize_out(tmp_path / "out")
    for name, arguments in calls.items():
        getattr(opt, name)(*arguments)
    opt.run()
    assert unpacked((tmp_path / "out.nb").read_bytes())[0]["precision"] == precision
    with pytest.raises(ConfigError, match="QUANT_INT8"):
        opt.set_quant_type("QUANT_INT4")


def test_opt_says_what_it_does_not_do(tmp_path, capsys):
    opt = Opt()
    for call in (lambda: opt.set_sparse_model(True), lambda: opt.set_valid_places("opencl,arm")):
        with pytest.warns(UserWarning, match="sampan"):
            call()
    for call in (opt.run, lambda: opt.set_model_type("protobuf"), opt.display_kernels_info):
        with pytest.raises(ConfigError):
            call()
    with pytest.raises(ConfigError, match="set_model_from_file"):
        create_paddle_predictor(MobileConfig())
    opt.set_model_dir(model_folder(tmp_path / "model"))
    opt.check_if_model_supported(True)
    opt.print_supported_ops()
    assert {"SequencePool.", "conv2d"} <= set(capsys.readouterr().out.split())
    (tmp_path / "model/model").write_bytes(program([op("novel", "X=x")], {"x": ("float32", [3])}, WEIGHTS, "y"))
    with pytest.raises(ModelError, match="unsupported operators: novel"):
        opt.check_if_model_supported(False)
