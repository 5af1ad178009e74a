"""sampan and its peers behind one interface: a loader that returns a function from a run to its outputs.

ONNX Runtime and Paddle run in float32 whatever the precision, and give the reference answers.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workloads import Run

Runner = Callable[[Run], list[Any]]

TOLERANCES = {"fp32": 1e-3, "bf16": 5e-2, "int8": 0.1}  # of an output's error, relative to its norm


def load_sampan(model: str, threads: int, precision: str, map_weights: bool = False) -> Runner:
    import sampan

    predictor = sampan.load(model, threads=threads, precision=precision, map_weights=map_weights)
    return lambda run: list(predictor.run(run.feeds, run.lods).values())


def onnxruntime_session(model: str | bytes, threads: int = 0) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load_onnxruntime(model: str, threads: int, precision: str) -> Runner:
    session = onnxruntime_session(model, threads)
    return lambda run: session.run(None, run.feeds)


def load_openvino(model: str, threads: int, precision: str) -> Runner:
    sys.modules["openvino_telemetry"] = None  # keeps its usage reporting off
    import openvino

    hint = "bf16" if precision == "bf16" else "f32"  # without one, it would use bf16 where the CPU has it
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": hint, "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(model, "CPU", options).create_infer_request()
    return lambda run: list(request.infer(run.feeds, share_inputs=True).values())


def load_paddle(model: str, threads: int, precision: str) -> Runner:
    os.environ |= {"GLOG_minloglevel": "2", "OMP_NUM_THREADS": str(threads)}
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # its start-up notices ignore the log level
    from paddle import inference

    combined = [str(Path(model, name)) for name in ("inference.pdmodel", "inference.pdiparams")]
    config = inference.Config(*combined) if Path(combined[0]).exists() else inference.Config(model)
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    config.enable_mkldnn()
    predictor = inference.create_predictor(config)

    def run_once(run: Run) -> list[Any]:
        for name, array in run.feeds.items():
            handle = predictor.get_input_handle(name)
            handle.copy_from_cpu(array)
            if run.lods:
                handle.set_lod(run.lods[name])
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return run_once


ENGINES: dict[str, Callable[[str, int, str], Runner]] = {
    "sampan": load_sampan,
    "ONNX Runtime": load_onnxruntime,
    "OpenVINO": load_openvino,
    "Paddle": load_paddle,
}


def peers_for(model: str) -> list[str]:
    """The first gives the reference answers."""
    return ["ONNX Runtime", "OpenVINO"] if model.endswith(".onnx") else ["Paddle"]
