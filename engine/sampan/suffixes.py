"""Refuses a name for an output that promises another format than the one that is written."""

from pathlib import Path
from typing import NamedTuple

from .errors import ConfigError, printable

# The formats of tables, arrays and models that the standard library's table lacks.
_DATA_SUFFIXES = """.npy .npz .parquet .parq .pq .arrow .feather .ipc .orc .avro .lance .xlsx .xlsm .xlsb .ods .tab .psv
    .jsonl .ndjson .geojson .bson .msgpack .cbor .yaml .yml .toml .md .docx .hdf .hdf5 .mat .zarr .fits .rds .rdata .dta
    .sav .pkl .pickle .joblib .db .sqlite .sqlite3 .duckdb .sql .faiss .fvecs .tfrecord .tfrecords .onnx .ort .pb .pbtxt
    .pt .pth .ckpt .safetensors .gguf .tflite .keras .mlmodel .engine .pdmodel .pdiparams .pdparams .sampan .nb .webp
    .flac .ogg .zst .zstd .lz4 .7z .rar .gzip .bz .lzma""".split()
_ANY_CONTENT = "application/octet-stream"


class FileFormat(NamedTuple):
    name: str
    suffixes: tuple[str, ...]  # the usual one first

    def check_name(self, path: Path) -> None:
        """No suffix, or one that names no format, such as .tmp or .v2, will do."""
        suffix = path.suffix.strip().lower()
        if suffix not in self.suffixes and _names_a_format(suffix):
            raise ConfigError(
                printable(
                    f"Cannot write '{path}': the output is {self.name}, not a {suffix} file. "
                    f"Name it '{path.with_suffix(self.suffixes[0])}'."
                )
            )


def _names_a_format(suffix: str) -> bool:
    import mimetypes

    # A table of its own leaves out the system's files, so that every machine decides alike.
    kind, compression = mimetypes.MimeTypes().guess_type("name" + suffix)
    return suffix in _DATA_SUFFIXES or bool(compression) or kind not in (None, _ANY_CONTENT)


JSON = FileFormat("JSON", (".json", ".txt"))
RECORDS = FileFormat("JSON Lines, CSV, Parquet or .npy", (".jsonl", ".ndjson", ".txt"))
NPZ = FileFormat("NumPy's archive of arrays", (".npz",))
SAVED_MODEL = FileFormat("a saved model", (".sampan", ".nb"))
PNG = FileFormat("a PNG picture", (".png",))
YAML = FileFormat("a deployment file", (".yaml", ".yml"))
