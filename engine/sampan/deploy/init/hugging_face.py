"""Reads what transformers, optimum and sentence-transformers save beside a model."""

from typing import Any

from ...errors import ConfigError
from .draft import Draft
from .folder import ExportFolder
from .processors import image_keys

PROCESSOR = "preprocessor_config.json"
SENTENCE = '"A sampan is a light boat."'
STATES = ("last_hidden_state", "token_embeddings", "sentence_embedding")
POOLINGS = {
    "cls_token": "first",
    "cls": "first",
    "mean_tokens": "mean",
    "mean": "mean",
    "max_tokens": "max",
    "max": "max",
    "lasttoken": "last",
}
DECODERS = ("decoder_model_merged.onnx", "decoder_model.onnx")
SOFTMAX_DETECTORS = ("detr", "yolos", "table-transformer")


def from_hugging_face(folder: ExportFolder) -> Draft | None:
    if "config.json" not in folder:
        return None
    config = folder.settings("config.json")
    if config.get("model_type") == "whisper":
        return _whisper(folder, config)
    kind = (config.get("architectures") or [""])[0]
    if kind.endswith("ForConditionalGeneration") and "tokenizer.json" in folder and PROCESSOR not in folder:
        return _generator(folder, config, folder.model("encoder_model.onnx"), True)
    model = folder.model(*DECODERS)
    outputs = [info.name for info in folder.graph(model).outputs]
    if set(STATES) & set(outputs) and "logits" not in outputs:
        return _embedder(folder, model, outputs)
    if kind.endswith(("ForCausalLM", "LMHeadModel")):
        return _generator(folder, config, model, False)
    for ending, read in _HEADS.items():
        if kind.endswith(ending):
            return read(folder, config, model)
    if not kind:
        raise ConfigError("Cannot tell what the model does: its config.json names no architectures.")
    raise ConfigError(f"No step reads the results of a {kind}. `sampan serve` takes the model itself, with arrays.")


def _text_draft(folder: ExportFolder, job: str, model: str, example: str = SENTENCE, **keys: Any) -> Draft:
    draft = Draft(job, folder.address(model), example)
    reason = "It cuts where the model's authors do" if keys.get("max_length") else "A long text is read in windows"
    draft.before("text", reason, tokenizer=folder.address("tokenizer.json"), **keys)
    return draft


def _picture_draft(folder: ExportFolder, job: str, model: str, example: str = "photo.jpg") -> Draft:
    draft = Draft(job, folder.address(model), example)
    folder.address(PROCESSOR)
    draft.before("image", f"From {PROCESSOR}", **image_keys(folder.settings(PROCESSOR)))
    return draft


def _labels(folder: ExportFolder, config: dict[str, Any], draft: Draft) -> str | None:
    if "id2label" not in config:
        draft.unknown.append("config.json does not name the classes.")
    return folder.address("config.json") if "id2label" in config else None


def _classes(folder: ExportFolder, config: dict[str, Any], draft: Draft) -> Draft:
    problem, count = config.get("problem_type"), len(config.get("id2label", "01"))
    if count == 1:
        draft.after("score", "As transformers' pipeline gives it", sigmoid=problem != "regression")
    else:
        squash = {"regression": {}, "multi_label_classification": {"sigmoid": True}}.get(
            problem or "", {"softmax": True}
        )
        draft.after("top_k", "The best classes", k=5, **squash, labels=_labels(folder, config, draft))
    return draft


def _text_classifier(folder: ExportFolder, config: dict[str, Any], model: str) -> Draft:
    if len(config.get("id2label", "01")) == 1:
        return _classes(folder, config, _text_draft(folder, "Scores", model, f'"What is a sampan?" --pair {SENTENCE}'))
    return _classes(folder, config, _text_draft(folder, "Classifies texts or pairs", model))


def _tagger(folder: ExportFolder, config: dict[str, Any], model: str) -> Draft:
    draft = _text_draft(folder, "Tags words", model)
    labels = _labels(folder, config, draft)
    draft.after("tags", "group: false gives each token's own tag", labels=labels, group=bool(labels))
    return draft


def _picture_classifier(folder: ExportFolder, config: dict[str, Any], model: str) -> Draft:
    return _classes(folder, config, _picture_draft(folder, "Classifies pictures", model))


def _detector(folder: ExportFolder, config: dict[str, Any], model: str) -> Draft:
    if config["model_type"] not in SOFTMAX_DETECTORS:
        raise ConfigError(f"No step reads the scores of a {config['model_type']} detector.")
    draft = _picture_draft(folder, "Finds objects", model, "photo.jpg --draw found.png")
    draft.after("boxes", "In the picture's pixels", layout="detr", min_score=0.5, labels=_labels(folder, config, draft))
    return draft


def _segmenter(folder: ExportFolder, config: dict[str, Any], model: str) -> Draft:
    draft = _picture_draft(folder, "Gives each pixel a class", model, "photo.jpg --mask mask.png")
    draft.after("mask", "At the picture's size", labels=_labels(folder, config, draft))
    return draft


def _ctc(folder: ExportFolder, config: dict[str, Any], model: str) -> Draft:
    draft, given = Draft("Writes down speech", folder.address(model), "speech.wav"), folder.settings(PROCESSOR)
    draft.before("audio", f"From {PROCESSOR}", rate=given["sampling_rate"], normalize=given["do_normalize"])
    folder.address("vocab.json")
    numbers, space = (
        folder.settings("vocab.json"),
        folder.settings("tokenizer_config.json").get("word_delimiter_token", "|"),
    )
    if config["pad_token_id"] != 0:
        raise ConfigError("Cannot tell how to read the model: its blank is not the first token.")
    characters = [" " if token == space else token for token in sorted(numbers, key=numbers.get)]
    draft.after("ctc", "From vocab.json", softmax=True, characters=characters)
    return draft


_HEADS = {
    "ForSequenceClassification": _text_classifier,
    "ForTokenClassification": _tagger,
    "ForImageClassification": _picture_classifier,
    "ForObjectDetection": _detector,
    "ForSemanticSegmentation": _segmenter,
    "ForCTC": _ctc,
}


def _embedder(folder: ExportFolder, model: str, outputs: list[str]) -> Draft:
    if "tokenizer.json" not in folder and PROCESSOR in folder:
        raise ConfigError("Cannot tell how the model's states make one vector. Write an image and an embedding step.")
    about, length = folder.settings("config_sentence_transformers.json"), folder.settings("sentence_bert_config.json")
    prefix = about.get("prompts", {}).get(about.get("default_prompt_name")) or None
    draft = _text_draft(folder, "Embeds texts", model, max_length=length.get("max_seq_length"), prefix=prefix)
    if not prefix:
        draft.unknown.append("the files name no prefix, but some models need one, as E5 does 'query: '.")
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in folder.settings("modules.json")}
    if "sentence_embedding" in outputs:
        draft.after("embedding", "The model pools by itself", output="sentence_embedding", normalize=False)
        return draft
    for module in sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"}):
        raise ConfigError(
            f"The model's {module} module is not in '{model}'. Export it with --library sentence_transformers."
        )
    pooling = folder.settings(f"{modules.get('Pooling', '1_Pooling')}/config.json")
    modes = [key.removeprefix("pooling_mode_") for key in pooling if key.startswith("pooling_mode_") and pooling[key]]
    modes = modes or ([pooling["pooling_mode"]] if "pooling_mode" in pooling else [])
    if len(modes) > 1 or not set(modes) <= POOLINGS.keys() or (prefix and not pooling.get("include_prompt", True)):
        raise ConfigError(f"No step pools as this model does: {', '.join(modes)}.")
    if not modes:
        draft.unknown.append("the files name no pooling. sentence-transformers takes the mean then, and so does this.")
    if not modules:
        draft.unknown.append(
            "the files do not say whether vectors have length 1. Here they do, which changes no cosine."
        )
    keys = {"pooling": POOLINGS[modes[0]] if modes else "mean", "normalize": not modules or "Normalize" in modules}
    draft.after(
        "embedding", "One vector for each text", output=next(name for name in STATES if name in outputs), **keys
    )
    return draft


def _generation_settings(folder: ExportFolder, config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for given in (config, folder.settings("generation_config.json"))
        for key, value in given.items()
        if value is not None
    }


def _generator(folder: ExportFolder, config: dict[str, Any], model: str, has_encoder: bool) -> Draft:
    draft, given = (
        Draft("Generates text", folder.address(model), '"What is a sampan?"'),
        _generation_settings(folder, config),
    )
    about = folder.settings("tokenizer_config.json")
    template = (
        "chat_template.jinja"
        if "chat_template.jinja" in folder
        else about.get("chat_template") and "tokenizer_config.json"
    )
    tokens = {key: about[key] for key in ("bos_token", "eos_token", "pad_token", "unk_token") if about.get(key)}
    variables = {key: token if isinstance(token, str) else token["content"] for key, token in tokens.items()}
    chat = {"template": folder.address(template), "variables": variables or None} if template else {}
    reason = "The text is the user's turn of a chat" if chat else "The model goes on with the text"
    draft.before("prompt", reason, tokenizer=folder.address("tokenizer.json"), **chat)
    if not chat:
        draft.unknown.append("the files hold no chat template, so the text goes in as it is.")
    keys = {"max_new_tokens": given.get("max_new_tokens", 256), "stop": given.get("eos_token_id")}
    if given.get("do_sample"):
        keys |= {
            "temperature": given.get("temperature", 1.0),
            "top_k": given.get("top_k", 50) or None,
            "top_p": given.get("top_p"),
        }
    if has_encoder:
        start = [
            given["decoder_start_token_id"],
            *([given["forced_bos_token_id"]] if "forced_bos_token_id" in given else []),
        ]
        keys |= {"decoder": folder.beside(model, *DECODERS), "start": start}
    draft.after("generate", "From the model's settings for generation", **keys)
    for key, plain in {"num_beams": 1, "repetition_penalty": 1, "no_repeat_ngram_size": 0, "min_length": 0}.items():
        if given.get(key, plain) != plain:
            draft.unknown.append(f"the model's authors set {key}, which the generate step lacks.")
    return draft


def _whisper(folder: ExportFolder, config: dict[str, Any]) -> Draft:
    model, given = folder.model("encoder_model.onnx"), _generation_settings(folder, config)
    draft, sound = Draft("Writes down speech", folder.address(model), "speech.mp3"), folder.settings(PROCESSOR)
    keys = {"rate": sound.get("sampling_rate"), "features": "log_mel", "seconds": sound.get("chunk_length")}
    draft.before("audio", "Whisper's features", **keys, mels=config["num_mel_bins"])
    draft.after(
        "transcribe",
        "It hears the language, unless you set one, as in language: en",
        decoder=folder.beside(model, *DECODERS),
        tokenizer=folder.address("tokenizer.json"),
        multilingual=given.get("is_multilingual", config["vocab_size"] >= 51865),
        suppress=given.get("suppress_tokens"),
    )
    if "suppress_tokens" not in given:
        draft.unknown.append("the files do not say which tokens to suppress, so the text may have notes like [music].")
    return draft
