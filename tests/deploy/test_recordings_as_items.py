import io

import numpy as np
import pytest
import soundfile

import sampan

TEXT = "model: same.onnx\npreprocess: [audio: {rate: 8000, seconds: 2}]"


def tone(rate, seconds=1):
    return np.sin(np.arange(rate * seconds) * (2 * np.pi * 440 / rate)) / 2


def encoded(samples, rate, kind="WAV", **settings):
    soundfile.write(file := io.BytesIO(), samples, rate, format=kind, **settings)
    return file.getvalue()


@pytest.mark.parametrize(("kind", "rate", "error"), [("WAV", 8000, 1e-4), ("FLAC", 44100, 1e-3), ("MP3", 48000, 0.05)])
def test_any_format_rate_and_channels(deploy, kind, rate, error):
    samples = deploy(TEXT).run(encoded(np.stack([tone(rate) * 1.5, tone(rate) / 2], 1), rate, kind))["y"]
    assert samples.shape == (1, 8000)
    np.testing.assert_allclose(samples[0, 500:-500], tone(8000)[500:-500], atol=error)


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (b"RIFF and more", "as WAV, FLAC or MP3"),
        ("absent.wav", "'absent.wav'.*No such file"),
        (encoded(np.zeros(0), 8000), "it is empty"),
        (encoded(np.zeros(9), 10), "10 samples a second"),
        (encoded(np.float32([0, np.nan]), 8000, subtype="FLOAT"), "not a finite number"),
        (encoded(tone(8000, 3), 8000), "lasts over 2 s"),
        ([0.5], "not list"),
    ],
    ids=range(7),
)
def test_bad_recordings(deploy, item, cause):
    with pytest.raises(sampan.InputError, match=cause):
        deploy(TEXT).run(item)
