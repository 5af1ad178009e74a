"""The messages of OpenAI's embeddings, and of Cohere's and Jina's reranking. All here is pure."""

from base64 import b64encode
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ...errors import InputError
from .items import LONGEST_TEXT
from .json_reader import LongArray, read_json

MOST_TEXTS = 2048  # in a request, as at OpenAI


class TextResult(NamedTuple):
    value: Any
    tokens: int
    truncated: int | None

    @property
    def notes(self) -> dict[str, int]:
        return {"truncated": self.truncated} if self.truncated else {}


def _listed(given: Any) -> Any:
    given = [given] if isinstance(given, str) else given
    if isinstance(given, LongArray) or (isinstance(given, list) and any(isinstance(x, int | list) for x in given[:1])):
        raise ValueError("must be texts, not the numbers of another model's tokens")
    return given


_Text = Annotated[str, Field(max_length=LONGEST_TEXT)]
_Document = Annotated[_Text, BeforeValidator(lambda given: given.get("text") if isinstance(given, dict) else given)]


class TextRequest(BaseModel):
    """The server has one model, so that of a request is only repeated."""

    model_config = ConfigDict(strict=True, extra="ignore")
    step: ClassVar[str]

    model: str | None = Field(None, max_length=4096)
    prefix: _Text | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate(read_json(body))
        except ValidationError as invalid:
            fault = invalid.errors(include_input=False)[0]
            cause = "must be an object" if fault["type"] == "model_type" else fault["msg"].removeprefix("Value error, ")
            raise InputError(f"{'.'.join(map(str, fault['loc'])) or 'The request'}: {cause}.") from None

    def items(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def answer(self, results: list[TextResult]) -> dict[str, Any]:
        raise NotImplementedError

    def _summary(self, results: list[TextResult]) -> dict[str, Any]:
        tokens = sum(result.tokens for result in results)
        return {"model": self.model or "sampan", "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}


class EmbeddingsRequest(TextRequest):
    step = "embedding"

    input: Annotated[list[_Text], Field(min_length=1, max_length=MOST_TEXTS, fail_fast=True), BeforeValidator(_listed)]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None

    def items(self) -> list[dict[str, Any]]:
        return [{"text": text, "prefix": self.prefix} for text in self.input]

    def answer(self, results: list[TextResult]) -> dict[str, Any]:
        if self.dimensions not in (None, size := len(results[0].value)):
            raise InputError(f"dimensions: the model's vectors have {size}, and cannot be shortened.")
        data = [
            {"object": "embedding", "index": index, "embedding": self._encoded(result.value), **result.notes}
            for index, result in enumerate(results)
        ]
        return {"object": "list", "data": data, **self._summary(results)}

    def _encoded(self, vector: Any) -> Any:
        return b64encode(vector.astype("<f4").tobytes()).decode() if self.encoding_format == "base64" else vector


class RerankRequest(TextRequest):
    step = "score"

    query: _Text = Field(min_length=1)
    documents: list[_Document] = Field(max_length=MOST_TEXTS, fail_fast=True)
    top_n: int | None = Field(None, gt=0)
    return_documents: bool | None = None

    def items(self) -> list[dict[str, Any]]:
        """An empty second text would make the query stand alone."""
        return [{"text": self.query, "text_pair": text or " ", "prefix": self.prefix} for text in self.documents]

    def answer(self, results: list[TextResult]) -> dict[str, Any]:
        ranked = [
            {"index": index, "relevance_score": result.value, **result.notes}
            | ({} if self.return_documents is False else {"document": {"text": self.documents[index]}})
            for index, result in sorted(enumerate(results), key=lambda pair: -pair[1].value)[: self.top_n]
        ]
        return {"results": ranked, **self._summary(results)}
