"""The Paddle loader."""

from ...errors import ModelError, OperandError, printable
from ...graph.limits import MOST_NODES
from ...ops.base import OpGraph
from ..files import ModelFile
from ..opened import OpenedFiles
from ..protobuf import WireError
from . import lowerings  # noqa: F401, it fills the table
from .blocks import lower_program
from .json_program import read_json_program
from .parameters import find_parameters, read_parameters
from .program import Damaged
from .protobuf_program import read_protobuf_program


def load_paddle(file: ModelFile, stem: str, parameters: object, opened: OpenedFiles | None) -> OpGraph:
    """`parameters` is a combined file, as a path or as bytes. Without it they are looked for beside the model."""
    try:
        program = (read_json_program if file.data[0] == ord("{") else read_protobuf_program)(file.data)
    except (Damaged, WireError, OperandError) as cause:
        raise ModelError(printable(f"{file.label} is a Paddle model that is cut short or damaged: {cause}.")) from None
    if not program.main.results:
        raise ModelError(f"{file.label} has no outputs. Export it for inference, with paddle.jit.save.")
    if "" in program.main.arguments + program.main.results + program.parameters:
        raise ModelError(f"{file.label} has an input, an output or a parameter without a name.")
    if len(program.main.operations) > MOST_NODES:
        raise ModelError(f"{file.label} has more than {MOST_NODES:,} operators.")
    if parameters is None:
        return lower_program(file.label, program, find_parameters(file, stem, program))
    return lower_program(file.label, program, read_parameters(parameters, program, opened))
