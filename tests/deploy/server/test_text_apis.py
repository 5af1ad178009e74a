"""The routes for embeddings and reranking."""

import numpy as np
import openai
import pytest

from support.models import model, node
from support.servers import serving

TEXT = "model: %s\npreprocess: [text: {tokenizer: tokenizer.json, window: 12}]\npostprocess: [%s]"


def test_the_openai_client(deploy, tmp_path):
    deployment, texts = deploy(TEXT % ("tokens.onnx", "embedding")), ["a boat", "york " * 30, *["new"] * 200]
    with serving(tmp_path / "d.yaml", SAMPAN_TOKEN="secret") as server:
        client = openai.OpenAI(base_url=f"http://{server.address}/v1", api_key="secret", max_retries=0)
        for settings in ({}, {"encoding_format": "float"}):
            data = client.embeddings.create(model="any", input=texts, **settings).data
            assert [each.index for each in data] == list(range(len(texts)))
            np.testing.assert_allclose(
                [each.embedding for each in data], [deployment.run(t)["embedding"] for t in texts], atol=1e-6
            )
        answer = client.embeddings.create(model="any", input="boat", extra_body={"prefix": "new "})
        np.testing.assert_allclose(answer.data[0].embedding, deployment.run("new boat")["embedding"], atol=1e-6)
        assert (answer.model, answer.usage.total_tokens) == ("any", 4)
        for given, cause in [
            ({"input": [[1, 2]]}, "numbers"),
            ({"input": []}, "input"),
            ({"input": "a", "dimensions": 1}, "shortened"),
        ]:
            with pytest.raises(openai.BadRequestError) as refusal:
                client.embeddings.create(model="any", **given)
            assert cause in refusal.value.body
        assert server.ask("/v1/embeddings", {"input": "a"})[0] == 401
        server.headers["Authorization"] = "Bearer secret"
        assert server.ask("/v1/rerank", {"query": "a", "documents": ["a"]})[0] == 404
        assert server.metric("sampan_requests_total", route="embeddings", status="200") == 3


def test_reranking(deploy, tmp_path):
    nodes = [node("Cast", "input_ids", "f", to=1), node("ReduceSum", "f axes")]
    files = {"sum.onnx": model(nodes, {"input_ids": ("int64", ["n", "m"])}, {"axes": np.int64([1])})}
    deployment = deploy(TEXT % ("sum.onnx", "score: {sigmoid: false}"), files=files)
    scores = [deployment.run({"text": "a", "text_pair": text})["score"] for text in ("boat", "new york", "a")]
    with serving(tmp_path / "d.yaml") as server:
        status, answer = server.ask(
            "/v1/rerank", {"query": "a", "documents": ["boat", {"text": "new york"}, "a"], "top_n": 2}
        )
        assert status == 200 and answer["results"] == [
            {"index": 1, "relevance_score": scores[1], "document": {"text": "new york"}},
            {"index": 0, "relevance_score": scores[0], "document": {"text": "boat"}},
        ]
        assert server.ask("/v2/rerank", {"query": "a", "documents": []})[1]["results"] == []
        assert server.ask("/v1/rerank", {"query": "a", "documents": [3]})[0] == 400
