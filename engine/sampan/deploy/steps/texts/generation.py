"""The steps that make a prompt and let a language model go on with it."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ....errors import ConfigError, InputError
from ....extras import import_extra
from ...document import SettingError
from ...fields import OneOrMore
from ...items import Kind, Pair
from ...sources import Address, read_text
from ..base import Binding, Feeder, Postprocess, Preprocess, Reader, Sample, blame, one_by_one
from .tokenizer import read_tokenizer

TokenIds = Annotated[tuple[Annotated[int, Field(ge=0)], ...], OneOrMore]
LONGEST_PROMPT = 1 << 22  # characters


class PromptStep(Preprocess):
    """Puts a text into the model's chat template, and tokenises it for the generate step."""

    tokenizer: Address = Field(description="A tokenizer.json")
    template: Address | None = Field(None, description="A Jinja file or a tokenizer_config.json; default: no chat")
    system: str | None = Field(None, description="With a template, the system's message")
    variables: dict[str, str | bool] = Field({}, description="For the template, such as bos_token")

    @property
    def takes(self) -> Kind:
        return "text"

    def bind(self, model: Binding) -> Feeder:
        for key in ("system", "variables") if not self.template else ():
            if getattr(self, key):
                raise SettingError(key, f"{key} needs a template.")
        tokenizer = model.prompt_tokenizer = read_tokenizer(self.tokenizer)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        with blame("template"):
            render = self._renderer(self.template) if self.template else str

        def feed(sample: Sample) -> None:
            if not model.runs_itself:
                raise ConfigError("The prompt step needs the generate step after its model.")
            if isinstance(sample.item, Pair) or len(sample.item) > LONGEST_PROMPT:
                raise InputError(f"A prompt is one text of at most {LONGEST_PROMPT:,} characters.")
            sample.prompt = tokenizer.encode(render(sample.item), add_special_tokens=not self.template).ids

        return one_by_one(feed)

    def _renderer(self, address: str) -> Callable[[str], str]:
        """A template comes with the model, so it runs in a sandbox."""
        sandbox = import_extra("jinja2.sandbox", "jinja2", "A chat template")
        environment = sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **style: json.dumps(value, **{"ensure_ascii": False} | style)
        environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        text = read_text(address)
        try:
            source = json.loads(text)["chat_template"] if address.lower().endswith(".json") else text
            named = {each["name"]: each["template"] for each in source} if isinstance(source, list) else {}
            template = environment.from_string(named.get("default", source))
        except Exception as error:  # JSON's, Jinja's, or a missing key
            raise ConfigError(f"'{address}' holds no chat template that can be read: {error!r:.200}") from None
        opening = [{"role": "system", "content": self.system}] if self.system is not None else []

        def render(text: str) -> str:
            messages = [*opening, {"role": "user", "content": text}]
            try:
                return str(template.render(self.variables, messages=messages, add_generation_prompt=True))
            except Exception as error:  # a template can raise anything
                raise InputError(f"The chat template failed: {error}") from None

        return render


def _refuse(message: str) -> None:
    raise ValueError(message)


class GenerateStep(Postprocess):
    """Gives the text that follows the prompt, and why it ends."""

    max_new_tokens: int = Field(256, gt=0)
    stop: TokenIds = Field((), description="The numbers of the tokens that end the text")
    temperature: float | None = Field(None, ge=0, description="This, top_k or top_p turns sampling on")
    top_k: int | None = Field(None, gt=0)
    top_p: float | None = Field(None, gt=0, le=1)
    seed: int | None = Field(None, ge=0)
    decoder: Address | None = Field(None, description="If the model is an encoder, as T5's is, its decoder")
    start: TokenIds = Field((), description="With a decoder, the tokens that it starts with")

    def bind(self, model: Binding) -> Reader:
        from ....generation.loop import generate

        if not (tokenizer := model.prompt_tokenizer):
            raise SettingError("", "generate needs the prompt step before its model.")
        if bool(self.decoder) != bool(self.start):
            raise SettingError("start", "decoder and start need each other.")
        with blame("decoder"):
            decoder = model.load_companion(self.decoder) if self.decoder else model.predictor
        settings, model.runs_itself = self.model_dump(exclude={"decoder", "start"}), True

        def tokens(prompt: list[int]) -> Iterator[int]:
            if not self.decoder:
                return generate(decoder, prompt, **settings)
            ids = np.array([prompt])
            mask = {"attention_mask": np.ones_like(ids)} if "attention_mask" in model.free else {}
            return generate(decoder, self.start, feeds=model.predictor.run({"input_ids": ids, **mask}), **settings)

        def read(sample: Sample) -> dict[str, Any]:
            made, shown, finish = list[int](), 0, "length"
            for token in model.in_time(_until_full(tokens(sample.prompt))):
                if token in self.stop:
                    finish = "stop"
                    break
                made.append(token)
                if sample.on_text:
                    whole = tokenizer.decode(made).rstrip("\ufffd")  # a character may take several tokens
                    sample.on_text(whole[shown:])
                    shown = len(whole)
            text = tokenizer.decode(made)
            if sample.on_text:
                sample.on_text(text[shown:])
            return {"text": text, "finish": finish}

        return read


def _until_full(tokens: Iterator[int]) -> Iterator[int]:
    """A text that fills the model's context ends there, and is not lost."""
    yield next(tokens)
    with suppress(InputError):
        yield from tokens
