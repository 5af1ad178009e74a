"""Models that would run for minutes or for ever, in little memory. All but the loop spend that time in one step.

Each function gives a model, and a function that makes feeds for it: of a long run for 1, and of a short one for 0.
"""

import numpy as np

from .models import graph, model, node, noise


def _case(nodes, feeds, constants=None):
    return model(nodes, feeds(0), constants), feeds


def convolution():
    def feeds(long):
        return {"x": np.ones((1, 16, *[1000 if long else 66] * 2), np.float32)}

    return _case([node("Conv", "x w")], feeds, {"w": noise(16, 16, 64, 64)})


def integer_convolution():
    def feeds(long):
        return {"x": np.ones((1, 16, *[1000 if long else 66] * 2), np.uint8)}

    return _case([node("ConvInteger", "x w")], feeds, {"w": np.ones((16, 16, 64, 64), np.int8)})


def attention():
    nodes = [node("Transpose", "x", "keys"), node("MatMul", "x keys", "scores"), node("Softmax", "scores", "weights")]
    return _case([*nodes, node("MatMul", "weights x")], lambda long: {"x": noise(400_000 if long else 9, 8)})


def recurrence():
    constants = {"w": noise(1, 2048, 1), "r": noise(1, 2048, 512) / 30}
    nodes = [node("LSTM", "x w r", "_ y", hidden_size=512)]
    return _case(nodes, lambda long: {"x": noise(20_000 if long else 3, 1, 1)}, constants)


def pooling():
    nodes = [node("MaxPool", "x", kernel_shape=[1000, 1000])]
    return _case(nodes, lambda long: {"x": np.ones((1, 1, *[2000 if long else 1000] * 2), np.float32)})


def suppression():
    def feeds(long):
        corners = np.arange(1_000_000 if long else 5, dtype=np.float32).reshape(1, -1, 1)
        return {"boxes": corners + np.float32([0, 0, 0.5, 0.5]), "scores": corners.reshape(1, 1, -1)}

    return _case([node("NonMaxSuppression", "boxes scores most")], feeds, {"most": np.array([1 << 40])})


def regions():
    def feeds(long):
        count = 200 * long
        return {
            "x": noise(1, 8, 9, 9),
            "boxes": np.full((count, 4), 4, np.float32),
            "owners": np.zeros(count, np.int64),
        }

    return _case([node("RoiAlign", "x boxes owners", output_height=7, output_width=7, sampling_ratio=4096)], feeds)


def endless_loop():
    given = {"round": np.array(0), "going": np.array(True), "value": noise(3)}
    body = graph([node("Identity", "going", "still"), node("Neg", "value", "next")], given, outputs="still next")
    return _case([node("Loop", "_ go x", body=body)], lambda long: {"go": np.array(bool(long)), "x": noise(3)})


LONG_RUNS = (convolution, integer_convolution, attention, recurrence, pooling, suppression, regions, endless_loop)
