"""The steps for text and arrays, and the files of labels that they read."""

import io
import zipfile

import numpy as np
import pytest

import sampan
from sampan.deploy.steps.labels import read_labels
from support.deployments import STATES, WORDS, one_hot, tokens_model
from support.models import model, node, noise

NUMBERS = {"numbers.onnx": model([node("Identity", "x")], {"x": ("int64", [None, 1])})}


def text_file(before="", after="", name="tokens.onnx"):
    return f"model: {name}\npreprocess: [text: {{tokenizer: tokenizer.json, {before}}}]\npostprocess: [{after}]"


def test_text_fills_the_inputs_that_the_model_has(deploy, tmp_path):
    inputs = dict.fromkeys(["ids", "seen", "token_type_ids", "position_ids"], ("int32", [None, None]))
    files = {"all.onnx": model([node("Concat", " ".join(inputs), axis=0)], inputs)}
    deployment = deploy(text_file("mask: seen, prefix: 'query: ', max_length: 6", name="all.onnx"), files=files)
    (tmp_path / "text.txt").write_text("a raft boat", "utf-8-sig")
    for item in ("a raft boat", b"a raft boat", tmp_path / "text.txt"):
        assert deployment.run(item)["y"].tolist() == [[2, 9, 10, 4, 1, 3], [1] * 6, [0] * 6, list(range(6))]


def test_a_pair_of_texts_gets_its_token_types(deploy):
    inputs = dict.fromkeys(["input_ids", "token_type_ids"], ("int64", [None, None]))
    deployment = deploy(text_file(), files={"tokens.onnx": model([node("Concat", " ".join(inputs), axis=0)], inputs)})
    assert deployment.run({"text": "a", "text_pair": b"boat"})["y"].tolist() == [[2, 4, 3, 6, 3], [0, 0, 0, 1, 1]]
    for rest in ({}, {"text_pair": None}, {"text_pair": ""}):
        assert deployment.run({"text": "a"} | rest)["y"].tolist() == [[2, 4, 3], [0, 0, 0]]
    characters = deploy("model: numbers.onnx\npreprocess: [characters: {vocabulary: [a]}]", files=NUMBERS)
    with pytest.raises(sampan.InputError, match="reads one text, so the item cannot have a text_pair"):
        characters.run({"text": "a", "text_pair": "a"})


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (b"\xff", "UTF-8"),
        ("\udcff", "UTF-8"),
        (["a"], "text, not list"),
        ({"text": "a", "text_pair": 7}, "text, not int"),
        ({"text": "a", "textpair": "a"}, "Did you mean 'text_pair'"),
        ({"text_pair": "a"}, "needs the key 'text'"),
    ],
)
def test_bad_text(deploy, item, message):
    with pytest.raises(sampan.InputError, match=message):
        deploy(text_file()).run(item)


def test_a_release_of_tokenizers_with_another_interface(deploy, monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.0")
    with pytest.raises(sampan.ConfigError, match="cannot use tokenizers 1.0.0: pip install 'tokenizers<1'"):
        deploy(text_file())


def test_a_tokenizer_without_a_token_for_unknown_words(deploy, tmp_path):
    files = {"tokenizer.json": (tmp_path / "tokenizer.json").read_text().replace('"[UNK]":1', '"other":1')}
    with pytest.raises(sampan.InputError, match="The tokenizer refuses the text"):
        deploy(text_file(), files=files).run("raft")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (text_file("max_length: 2"), "d.yaml:2: max_length: must be at least 3"),
        (text_file("mask: atention_mask"), "d.yaml:2: mask: .*Did you mean 'attention_mask'"),
        (text_file().replace("tokenizer.json", "digits.txt"), "d.yaml:2: tokenizer: .*is no tokenizer.json"),
        (text_file(name="same.onnx"), "d.yaml:2: text gives integers"),
        (text_file(after="ctc"), "d.yaml:3: ctc needs the key 'characters'"),
        (text_file(after="ctc: {characters: [a], min_score: 0.5}"), "d.yaml:3: min_score .* after text_boxes"),
        (text_file(after="tags: {group: true}"), "d.yaml:3: group needs labels"),
        (text_file().replace("}]", "}, image]"), "d.yaml:2: image takes picture, but the first step text"),
        ("model: same.onnx\npostprocess: [tags]", "d.yaml:2: tags needs the text or the characters step"),
    ],
)
def test_steps_that_do_not_suit(deploy, text, message):
    with pytest.raises(sampan.ConfigError, match=message):
        deploy(text)


@pytest.mark.parametrize("length", ["open", 9])
def test_pooling_leaves_padding_out(deploy, length):
    rows, files = STATES[[2, 4, 6, 3]], {"tokens.onnx": tokens_model(length=length)}
    for pooling, want in {"mean": rows.mean(0), "max": rows.max(0), "first": rows[0], "last": rows[-1]}.items():
        steps = f"embedding: {{pooling: {pooling}}}, embedding: {{pooling: {pooling}, normalize: no}}"
        results = deploy(text_file(after=steps), files=files).run("a boat")
        np.testing.assert_allclose(results["embedding"], want / np.linalg.norm(want), 1e-6)
        np.testing.assert_allclose(results["embedding_2"], want, 1e-6)


def test_embeddings_of_feature_maps_and_of_zeros(deploy):
    deployment, maps = deploy("model: same.onnx\npostprocess: [embedding]"), noise(1, 5, 2, 3)
    want = maps.mean((0, 2, 3))
    np.testing.assert_allclose(deployment.run(maps)["embedding"], want / np.linalg.norm(want), 1e-5)
    assert deployment.run([[0, 0]])["embedding"].tolist() == [0, 0]


def tags(deploy, labels, text, group):
    """The text's characters are the numbers of its tags."""
    before = "model: numbers.onnx\npreprocess: [characters: {vocabulary: [0, 1, 2, 3, 4, 5]}]\n"
    found = deploy(before + f"postprocess: [tags: {{labels: {labels}, group: {group}}}]", files=NUMBERS).run(text)
    assert all(text[tag["start"] : tag["end"]] == tag["text"] for tag in found["tags"])
    return " ".join(f"{tag['text']}/{tag['tag']}" for tag in found["tags"])


def test_tags_for_each_token_and_in_groups(deploy):
    assert tags(deploy, "[O, B-A, I-A]", "102", False) == "1/B-A 0/O 2/I-A"
    assert tags(deploy, "[O, B-A, I-A, E-A, S-A, I-B]", "122102325544", True) == "122/A 1/A 23/A 2/A 55/B 4/A 4/A"
    assert tags(deploy, "[n-B, n-I, v-B, plain]", "0102133", True) == "01/n 0/n 2/v 1/n 33/plain"
    assert tags(deploy, "[a]", "", True) == ""
    with pytest.raises(sampan.ConfigError, match="1 labels, but the model gives the tag 1"):
        tags(deploy, "[a]", "1", True)


def test_tags_from_logits_skip_special_tokens_and_the_prefix(deploy):
    logits = np.log(3) * one_hot([{"new": 1, "york": 2}.get(word, 0) for word in WORDS], 3)
    files = {"tokens.onnx": tokens_model(constants={"table": logits.astype(np.float32)})}
    text = text_file("prefix: 'new '", "tags: {labels: [O, B-CITY, I-CITY], group: true}")
    [city] = deploy(text, files=files).run("a  new york boat")["tags"]
    assert city == {"text": "new york", "tag": "CITY", "score": pytest.approx(0.6), "start": 3, "end": 11}


def test_characters_become_a_lod_sequence(deploy):
    files = NUMBERS | {"words.txt": "a \n  \n\u2028\n船\t\n??\n", "wide.txt": "A\ta \n\u3000\t \n"}
    text = "model: numbers.onnx\npreprocess: [characters: {vocabulary: words.txt, replace: wide.txt, unknown: '??'}]"
    deployment = deploy(text, files=files)
    assert deployment.run("船A\u3000z")["y"].tolist() == [[3], [0], [1], [4]]
    assert deployment.predictor.ops[0].last_input_lods == [[[0, 4]]]
    with pytest.raises(sampan.InputError, match="no character 'z'"):
        deploy(text.replace(", unknown: '??'", "")).run("z")
    with pytest.raises(sampan.ConfigError, match="d.yaml:2: unknown: the vocabulary has no entry 'OOV'"):
        deploy(text.replace("??", "OOV"))
    with pytest.raises(sampan.ConfigError, match="wide.txt:2: 'B,b' is not a character, a tab"):
        deploy(text, files={"wide.txt": "A\ta\nB,b"})


@pytest.mark.parametrize(
    ("settings", "classes", "text"),
    [
        ("characters: [a, b]", 3, "aab"),
        ("characters: [a]", 3, "aa "),
        ("characters: [_, a, b]", 3, "aab"),
        ("characters: [a, b], blank: last", 3, "abab"),
    ],
)
def test_ctc_drops_repeats_and_blanks(deploy, settings, classes, text):
    frames = one_hot([0, 1, 1, 0, 1, 2, 2], classes) * np.float32([0.9, 0.9, 0.1, 0.9, 0.9, 0.9, 0.1])[:, None]
    deployment = deploy(f"model: same.onnx\npostprocess: [ctc: {{{settings}}}]")
    for layout in (frames, frames[None], frames[:, None]):
        assert deployment.run(layout)["ctc"] == {"text": text, "score": pytest.approx(0.9)}


def test_ctc_on_logits_blanks_and_a_wrong_alphabet(deploy):
    deployment = deploy("model: same.onnx\npostprocess: [ctc: {characters: [a], softmax: true}]")
    assert deployment.run([[0, np.log(3)]])["ctc"] == {"text": "a", "score": pytest.approx(0.75)}
    assert deployment.run([[1, 0]])["ctc"] == {"text": "", "score": 0}
    with pytest.raises(sampan.ConfigError, match="1 characters, but the model gives 9 classes"):
        deployment.run(noise(2, 9))


def labels(deploy, name, content):
    found = deploy(f"model: same.onnx\npostprocess: [top_k: {{labels: {name}}}]", files={name: content}).run([3, 2, 1])
    return [entry["label"] for entry in found["top_k"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.txt", "\ufeffcat \r\n2 é\r\n dog\r\n\r\n"),
        ("l.txt", "cat\r2 é\rdog"),
        ("l.json", '[" cat ", "2 é", "dog"]'),
        ("l.json", '{"dog": 2, "cat": 0, "2 é": 1}'),
        ("l.JSON", '{"size": 3, "id2label": {"2": "dog", "0": "cat", "1": "2 é"}}'),
    ],
)
def test_forms_of_label_files(deploy, name, content):
    assert labels(deploy, name, content) == ["cat", "2 é", "dog"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("l.txt", "a\nb\né".encode("cp1252"), "must be saved as UTF-8"),
        ("l.txt", "a\nb\nc".encode("utf-16-le"), "must be saved as UTF-8"),
        ("l.txt", "\n", "is empty"),
        ("l.json", '{"a": 0, "c": 2}', "no label for the number 1"),
        ("l.json", '[\n"a",]', "l.json:2: this is not valid JSON"),
        ("l.json", '{"size": [3]}', "must hold a list of names"),
        ("l.json", "[" * 99999, "must hold a list of names"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_label_files(deploy, name, content, message):
    with pytest.raises(sampan.ConfigError, match="d.yaml:2: labels: .*" + message):
        labels(deploy, name, content)


def test_top_k_takes_a_numbered_line_whole(deploy):
    assert labels(deploy, "l.txt", "7\tcat\nfox\n1\tdog") == ["7\tcat", "fox", "1\tdog"]


def test_numbered_tags(tmp_path):
    def read(content):
        (tmp_path / "l.dic").write_text(content, "utf-8")
        return read_labels(str(tmp_path / "l.dic"))

    assert read("2\tdog\n0\told\n\n1\t2 é\n0\tcat\n") == ("cat", "2 é", "dog")
    for content, message in {
        "id\tname\n0\ta\n1\tb": r"l.dic:1: 'id\\tname' is not a number, a tab and an entry",
        "0\ta\n2\tc": "no label for the number 1",
        "99999999999\ta": "must be from 0 to 16,777,215",
    }.items():
        with pytest.raises(sampan.ConfigError, match=message):
            read(content)


def test_arrays_by_name_alone_or_from_files(deploy, tmp_path):
    array = noise(3, 2)
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", **{"x": array, "x:lod:0": [0, 1, 3]})
    plain = deploy("model: same.onnx")
    for item in ({"x": array}, array, array.tolist(), tmp_path / "a.npy", (tmp_path / "a.npy").read_bytes()):
        assert (plain.run(item)["y"] == array).all()
    for item in (str(tmp_path / "a.npz"), {"x": sampan.pack_sequences([array[:1], array[1:]])}):
        assert (plain.run(item)["y"] == array).all() and plain.predictor.ops[0].last_input_lods == [[[0, 1, 3]]]
    picked = deploy("model: same.onnx\npreprocess: [arrays: {name: row, add_batch: true}]")
    assert picked.run({"row": [1, 2], "other": "ignored"})["y"].tolist() == [[1, 2]]
    with pytest.raises(sampan.InputError, match="no array 'row'. Did you mean 'rows'"):
        picked.run({"rows": array})


def test_array_files_never_unpickle_and_uploads_do_not_swell(deploy, tmp_path, monkeypatch):
    plain, objects = deploy("model: same.onnx"), np.array([print], object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", x=objects)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(sampan.InputError, match="Object arrays cannot be loaded"):
            plain.run(tmp_path / name)
    np.savez_compressed(packed := io.BytesIO(), x=np.zeros(9999, np.float32))
    monkeypatch.setattr("sampan.array_files.MOST_UNPACKED_BYTES", 9999)
    with pytest.raises(sampan.InputError, match="it unpacks to 40,124 bytes"):
        plain.run(packed.getvalue())
    with zipfile.ZipFile(tmp_path / "b.npz", "w") as archive:
        archive.writestr("x", "no array")
    with pytest.raises(sampan.InputError, match="input 'x' must be float32"):
        plain.run(tmp_path / "b.npz")
