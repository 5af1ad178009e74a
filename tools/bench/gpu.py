"""ResNet-50 and MiniLM on a GPU beside eager PyTorch, in the same precision. tools/gpu_check.py runs it.

Both sides take NumPy arrays and give one back. In fp32 neither may use TF32; in bf16 PyTorch runs under autocast.
PyTorch gets cuDNN's tuner, and the faster of its two layouts for images.
"""

import gc
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
import transformers

import sampan
from catalogue import fetch
from workloads import Feeds, noise, tokens

from .shared.engines import TOLERANCES
from .shared.measuring import seconds_of
from .shared.terminal import row, table

MODELS = {
    "resnet50": ("microsoft/resnet-50", "AutoModelForImageClassification"),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
}
AIMS = {1: 2.0, 32: 1.0}


def timed(run: Callable[[], np.ndarray], args: Namespace) -> tuple[float, np.ndarray]:
    for _ in range(args.warmup):
        run()
    return 1e3 * median(seconds_of(run) for _ in range(args.runs)), run()


def time_pytorch(name: str, precision: str, feeds: Feeds, args: Namespace) -> tuple[float, np.ndarray]:
    repository, loader = MODELS[name]
    device = torch.device(args.torch_device or args.place)
    model = getattr(transformers, loader).from_pretrained(repository).eval().to(device)

    def run() -> np.ndarray:
        inputs = {key: torch.from_numpy(array).to(device) for key, array in feeds.items()}
        return model(**inputs)[0].float().cpu().numpy()

    results = []
    for layout in (torch.contiguous_format, torch.channels_last)[: 1 + (name == "resnet50")]:
        model.to(memory_format=layout)
        # Within one autocast, and without inference mode, the weights are rounded once.
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"):
            results.append(timed(run, args))
    return min(results, key=lambda result: result[0])


def time_sampan(name: str, precision: str, feeds: Feeds, args: Namespace) -> tuple[float, np.ndarray, str, str]:
    """Also gives the tuner's choice, and the kernels that take the most time."""
    predictor = sampan.load(fetch(f"{name}.onnx"), place=args.place, precision=precision)
    milliseconds, result = timed(lambda: next(iter(predictor.run(feeds).values())), args)
    window = ", ".join(report["choice"] for report in predictor.stats()["l3"]["choices"])
    spent: Counter[str] = Counter()
    for step in predictor.profile(feeds):
        spent[step.kernel] += step.seconds
    shares = ", ".join(f"{kernel} {seconds / spent.total():.0%}" for kernel, seconds in spent.most_common(4))
    return milliseconds, result, window, shares


def compare(name: str, precision: str, batch: int, args: Namespace) -> bool:
    feeds = noise("pixel_values", batch, 3, 224, 224) if name == "resnet50" else tokens(batch, 128).feeds
    ours, got, window, shares = time_sampan(name, precision, feeds, args)
    gc.collect()  # so that no part of L2 is still set aside while PyTorch runs
    theirs, want = time_pytorch(name, precision, feeds, args)
    error = np.linalg.norm(got - want) / np.linalg.norm(want)
    aim = f"{AIMS[batch]}x, {'met' if theirs / ours >= AIMS[batch] else 'missed'}" if batch in AIMS else ""
    cells = name, precision, batch, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.2f}x", aim, f"{error:.0e}"
    row(*cells, window, shares)
    return bool(error < TOLERANCES[precision])


def main(parser: ArgumentParser) -> None:
    parser.add_argument("--place", default="cuda:0")
    parser.add_argument("--torch-device", help="default: the place")
    parser.add_argument("--batches", type=int, nargs="+", default=list(AIMS))
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--warmup", type=int, default=20)
    parser.add_argument("--runs", type=int, default=100)
    args = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    transformers.logging.disable_progress_bar()
    print(f"PyTorch {torch.__version__} on {args.torch_device or torch.cuda.get_device_name(args.place)}")
    figures = "sampan, ms", "PyTorch, ms", "Speed-up", "Aim", "Difference", "L2", "Time by kernel"
    table("Model", "Precision", "Batch", *figures)
    cases = [(name, precision, batch) for name in MODELS for precision in args.precisions for batch in args.batches]
    if disagreeing := [case for case in cases if not compare(*case, args)]:
        raise SystemExit(f"The results differ from PyTorch's: {disagreeing}")
