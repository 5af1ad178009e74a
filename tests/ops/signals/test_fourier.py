import numpy as np
import pytest

import sampan
from support.models import check, model, node, noise

LENGTHS = [1, 2, 3, 4, 8, 20, 29, 46, 63, 64, 202, 400]


def in_parts(spectra, dtype):
    return np.stack([spectra.real, spectra.imag], -1).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
def test_transforms_of_every_kind_of_length(isa, kind, dtype):
    def reference(feeds):
        x = feeds["x"].astype(np.float64)
        result = getattr(np.fft, kind)(x[..., 0] if kind == "rfft" else x @ [1, 1j], feeds["n"], 1)
        return [in_parts(result, dtype)[..., : 1 if kind == "irfft" else 2]]

    parts = 1 if kind == "rfft" else 2
    runs = [{"x": noise(3, 50, 1 + n % 4, parts).astype(dtype), "n": np.array(n)} for n in LENGTHS]
    transform = node("DFT", "x n axis", inverse=kind[0] == "i", onesided="r" in kind)
    check([transform], runs, {"axis": 1}, reference=reference, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_short_time_transform_needs_one_trace_for_all_lengths(isa, dtype):
    window = np.hanning(20).astype(dtype)

    def reference(feeds):
        frames = np.lib.stride_tricks.sliding_window_view(feeds["x"][..., 0], 20, 1)[:, ::7]
        return [in_parts(np.fft.rfft(frames * window), dtype)]

    runs = [{"x": noise(2, length, 1).astype(dtype)} for length in (90, 61, 133)]
    predictor = check([node("STFT", "x step window")], runs, {"step": 7, "window": window}, reference=reference)
    assert predictor.stats()["plans"]["traces"] <= 1


def test_a_real_signal_may_lack_its_last_axis():
    check([node("STFT", "x step _ length")], {"x": noise(2, 30)}, {"step": 3, "length": 8})


def test_a_signal_shorter_than_a_frame_is_refused():
    feeds = {"x": noise(1, 5, 1)}
    with pytest.raises(sampan.InputError, match="cannot be cut into frames of 8"):
        sampan.load(model([node("STFT", "x step _ length")], feeds, {"step": 2, "length": 8})).run(feeds)


@pytest.mark.parametrize("length", [20, 34, 400])
def test_a_negative_real_bin_has_the_phase_pi_by_its_signs(isa, length):
    x = noise(9, length, 1)
    ends = sampan.load(model([node("DFT", "x", onesided=1)], {"x": x})).run({"x": x})["y"][:, [0, -1]]
    assert ((ends[..., 1] > 0) == (ends[..., 0] < 0)).all() and np.abs(ends[..., 1]).max() < 1e-15
