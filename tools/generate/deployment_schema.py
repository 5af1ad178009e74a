"""Writes configs/deployment.schema.json, the JSON Schema of deployment files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from sampan.config import OPTIONS
from sampan.deploy.fields import OneOrMore
from sampan.deploy.schema import OneModel, SeveralModels
from sampan.deploy.steps import POSTPROCESS, PREPROCESS
from sampan.graph.dtypes import PRECISIONS

TARGET = Path(__file__).parents[2] / "configs/deployment.schema.json"
ADDED_STEP = r"\."  # a package's step cannot be listed here, so the schema knows it by a dot in its name


def in_any_case(*words: str) -> dict[str, Any]:
    """The enum lets editors complete the words."""
    spelled = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in words)
    return {"anyOf": [{"enum": list(words)}, {"type": "string", "pattern": f"^({'|'.join(spelled)})$"}]}


SWITCH = {"anyOf": [{"enum": [True, False, 0, 1]}, in_any_case("true", "false", "yes", "no", "on", "off")]}
SIZE = {
    "type": ["integer", "string"],
    "minimum": 0,
    "pattern": r"^[0-9.]+ *([kKmMgGtT][iI]?)?([bB]([yY][tT][eE][sS]?)?)?$",
}
# Options are checked by functions, which say nothing of themselves.
OPTION_TYPES = {
    "threads": {"type": "integer", "minimum": 1},
    "place": {"type": "string"},
    "precision": in_any_case(*PRECISIONS),
    "outputs": {"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1},
    "optimize": SWITCH,
    "plans": SWITCH,
    "l3_size": SIZE,
    "l3_locked": SWITCH,
    "map_weights": SWITCH,
    "l3_autotune": SWITCH,
    "seed": {"type": "integer", "minimum": 0},
    "memory_limit": SIZE,
}


class AsWritten(GenerateJsonSchema):
    """Describes what may be written, rather than what it is turned into."""

    def literal_schema(self, schema: Any) -> dict[str, Any]:
        return in_any_case(*schema["expected"])

    def function_before_schema(self, schema: Any) -> dict[str, Any]:
        inner = super().function_before_schema(schema)
        return {"anyOf": [inner, inner["items"]]} if schema["function"]["function"] is OneOrMore.func else inner

    def tuple_schema(self, schema: Any) -> dict[str, Any]:
        inner = super().tuple_schema(schema)
        return inner | {"items": {"type": ["string", "number"]}} if inner.get("items") == {"type": "string"} else inner

    def function_plain_schema(self, schema: Any) -> dict[str, Any]:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def reference(name: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{name}"}


def step_list(steps: Mapping[str, type], definitions: dict[str, Any]) -> dict[str, Any]:
    bare = [name for name, step in steps.items() if "required" not in definitions[step.__name__]]
    keyed = {
        "type": "object",
        "properties": {
            name: {"anyOf": [reference(step.__name__), {"type": "null"}]} if name in bare else reference(step.__name__)
            for name, step in steps.items()
        },
        "patternProperties": {ADDED_STEP: {"type": ["object", "null"]}},
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }
    forms = [keyed, in_any_case(*bare), {"type": "string", "pattern": ADDED_STEP}]
    return {"type": ["array", "null"], "items": {"anyOf": forms}}


def schema_text() -> str:
    sections = [OneModel, SeveralModels, *PREPROCESS.values(), *POSTPROCESS.values()]
    _, schema = models_json_schema([(section, "validation") for section in sections], schema_generator=AsWritten)
    definitions = schema["$defs"]
    shared = {name: {"description": option.help} | OPTION_TYPES[name] for name, option in OPTIONS.items()}
    shared |= {"preprocess": step_list(PREPROCESS, definitions), "postprocess": step_list(POSTPROCESS, definitions)}
    for name in ("OneModel", "ChainedModel", "SeveralModels"):
        keys = definitions[name]["properties"]
        keys |= {key: reference(key) for key in keys if key in shared}
    document = {
        "$schema": AsWritten.schema_dialect,
        "title": "A sampan deployment file",
        "if": {"required": ["models"]},
        "then": reference("SeveralModels"),
        "else": reference("OneModel"),
        "$defs": definitions | shared,
    }
    return json.dumps(document, indent=2) + "\n"


if __name__ == "__main__":
    TARGET.write_text(schema_text(), "utf-8")
