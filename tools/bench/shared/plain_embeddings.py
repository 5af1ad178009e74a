"""What one would write without sampan: MiniLM on ONNX Runtime, in a loop over a file or behind a Starlette handler."""

import argparse
import json
import socket
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

BATCH = 32


class Embedder:
    def __init__(self, folder: Path, threads: int) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.enable_padding()  # to the longest of each batch
        self.tokenizer.enable_truncation(256)

    def __call__(self, sentences: list[str]) -> np.ndarray:
        tokens = self.tokenizer.encode_batch(sentences)
        ids, mask = np.array([t.ids for t in tokens]), np.array([t.attention_mask for t in tokens])
        [states] = self._session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        sums = (states * mask[..., None].astype(np.float32)).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def loop(embed: Embedder, source: Path, output: Path) -> None:
    sentences = source.read_text().splitlines()
    with output.open("w") as file:
        for start in range(0, len(sentences), BATCH):
            batch = sentences[start : start + BATCH]
            for sentence, vector in zip(batch, embed(batch), strict=True):
                print(json.dumps({"input": sentence, "embedding": vector.tolist()}), file=file)


def serve(embed: Embedder, pooled: bool) -> None:
    import uvicorn
    from starlette.applications import Starlette
    from starlette.concurrency import run_in_threadpool
    from starlette.requests import Request
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    async def run(request: Request) -> JSONResponse:
        batch = [(await request.body()).decode()]
        [vector] = await run_in_threadpool(embed, batch) if pooled else embed(batch)
        return JSONResponse({"embedding": vector.tolist()})

    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}), flush=True)
        app = Starlette(routes=[Route("/run", run, methods=["POST"])])
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds model.onnx and tokenizer.json")
    parser.add_argument("files", type=Path, nargs="*", help="the input and the output; without them, it serves")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--pooled", action="store_true", help="run requests in Starlette's thread pool")
    args = parser.parse_args()
    embed = Embedder(args.folder, args.threads)
    loop(embed, *args.files) if args.files else serve(embed, args.pooled)


if __name__ == "__main__":
    main()
