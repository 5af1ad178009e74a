"""Paddle-Lite's converter."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from ..errors import ConfigError, ModelError, SampanError, printable
from ..version import __version__
from ..writing import about_to_write, check_not_output
from .config import CxxConfig, warn_caller
from .predictor import create_paddle_predictor, optimized_file

_PROCESSORS = ("arm", "x86", "host")
_PRECISIONS = {"QUANT_INT8": "int8", "QUANT_INT16": "bf16"}


class Opt:
    """Saves a model in sampan's own format, which suits every CPU. `MobileConfig` loads it.

    Name the model with set_model_dir, or with set_model_file and set_param_file, or a folder of models with
    set_modelset_dir. Name the result with set_optimize_out, to which `.nb` is added. Then call run.

    set_quant_model(True) saves it with precision="bf16", or "int8" after set_quant_type("QUANT_INT8"). enable_fp16
    stands for "bf16" too.
    """

    def __init__(self) -> None:
        self._config = CxxConfig()
        self._modelset = self._out = ""
        self._fp16, self._quantizes, self._quant_type = False, False, "QUANT_INT16"

    def set_model_dir(self, model_dir: str | os.PathLike[str]) -> None:
        self._config.set_model_dir(model_dir)

    def set_model_file(self, model_file: str | os.PathLike[str]) -> None:
        self._config.set_model_file(model_file)

    def set_param_file(self, param_file: str | os.PathLike[str]) -> None:
        self._config.set_param_file(param_file)

    def set_modelset_dir(self, modelset_dir: str | os.PathLike[str]) -> None:
        self._modelset = os.fspath(modelset_dir)

    def set_optimize_out(self, optimize_out: str | os.PathLike[str]) -> None:
        self._out = os.fspath(optimize_out)

    def set_model_type(self, model_type: str) -> None:
        if model_type != "naive_buffer":
            raise ConfigError(f"The model type must be 'naive_buffer', not {model_type!r}: sampan has one format.")

    def set_valid_places(self, valid_places: str) -> None:
        if not isinstance(valid_places, str) or not valid_places.strip():
            raise ConfigError("set_valid_places takes targets with commas between them, such as 'x86' or 'opencl,arm'.")
        if others := [target for target in valid_places.replace(",", " ").split() if target not in _PROCESSORS]:
            warn_caller(f"sampan has no {' or '.join(others)} back end, so the model is saved for the CPU.")

    def enable_fp16(self) -> None:
        self._fp16 = True

    def set_quant_model(self, quant_model: bool) -> None:
        self._quantizes = bool(quant_model)

    def set_quant_type(self, quant_type: str) -> None:
        if not isinstance(quant_type, str) or quant_type not in _PRECISIONS:
            raise ConfigError(f"The type of quantisation must be 'QUANT_INT8' or 'QUANT_INT16', not {quant_type!r}.")
        self._quant_type = quant_type

    def set_sparse_model(self, sparse_model: bool) -> None:
        if sparse_model:
            warn_caller("set_sparse_model has no effect: sampan has no sparse kernels.")

    def set_sparse_threshold(self, sparse_threshold: float) -> None:
        warn_caller("set_sparse_threshold has no effect: sampan has no sparse kernels.")

    def record_model_info(self, record_strip_info: bool) -> None:
        if record_strip_info:
            warn_caller("record_model_info has no effect: sampan's library is not trimmed for a model.")

    def set_passes_internal(self, passes_internal: Iterable[str]) -> None:
        warn_caller("set_passes_internal has no effect: sampan chooses its own passes.")

    def run(self) -> None:
        if not self._out:
            raise ConfigError("Name the result first: call set_optimize_out.")
        if not self._modelset:
            with about_to_write(optimized_file(self._out)):
                self._save(self._config, self._out)
            return
        if not (folders := sorted(filter(Path.is_dir, Path(self._modelset).glob("*")))):
            raise ModelError(printable(f"'{self._modelset}' holds no folders of models."))
        with about_to_write(*(optimized_file(Path(self._out, folder.name)) for folder in folders)):
            for file in (file for folder in folders for file in folder.rglob("*")):
                check_not_output(file)  # the first result is written before the second model is read
        try:
            os.makedirs(self._out, exist_ok=True)
        except OSError as error:
            raise SampanError(printable(f"Cannot write '{self._out}': {error.strerror}.")) from None
        for folder in folders:
            config = CxxConfig()
            config.set_model_dir(folder)
            self._save(config, Path(self._out, folder.name))

    def _save(self, config: CxxConfig, out: str | Path) -> None:
        unquantized = "bf16" if self._fp16 else "fp32"
        config.options.precision = _PRECISIONS[self._quant_type] if self._quantizes else unquantized
        create_paddle_predictor(config).save_optimized_model(out)

    def run_optimize(
        self, model_dir: str, model_file: str, param_file: str, type: str, valid_places: str, optimized_model_name: str
    ) -> None:
        self.set_model_dir(model_dir)
        self.set_model_file(model_file)
        self.set_param_file(param_file)
        self.set_model_type(type)
        self.set_valid_places(valid_places)
        self.set_optimize_out(optimized_model_name)
        self.run()

    def check_if_model_supported(self, print_ops_info: bool = True) -> None:
        """Raises a `ModelError` that lists all unsupported operators, if there are any."""
        predictor = create_paddle_predictor(self._config).predictor
        if print_ops_info:
            print(printable(f"The model runs as: {', '.join(sorted({op.type for op in predictor.ops}))}."))

    def print_supported_ops(self) -> None:
        from ..loaders.paddle.node import LOWERINGS

        print("\n".join(sorted(LOWERINGS)))

    print_all_ops = print_supported_ops

    def version(self) -> str:
        return f"sampan {__version__}"

    def help(self) -> None:
        print(Opt.__doc__)

    def _refuse_report(self, *_: object) -> NoReturn:
        raise ConfigError("sampan does not write this report. See `sampan inspect MODEL` and `sampan optimize --help`.")

    executablebin_help = print_all_ops_in_md_dormat = _refuse_report
    display_kernels_info = visualize_optimized_nb_model = _refuse_report
