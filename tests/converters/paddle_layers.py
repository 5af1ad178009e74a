"""Saves layers and models with the installed Paddle, each with its inputs and results: paddle_layers.py FOLDER"""

import sys
import warnings
from pathlib import Path

import numpy as np
import paddle
from paddle import nn, vision

F = nn.functional
LAYERS = ("nn.", "vision.models", "Crnn", "TwoStage")

# The shapes of a case's inputs x, y and z. Numbers lie between -1 and 1, and `whole` makes small integers of them.
CASES = {
    "2,5,8": """
        nn.LSTM(8, 6) | nn.LSTM(8, 6, 2, 'bidirect') | nn.GRU(8, 6, 2, 'bidirect')
        nn.SimpleRNN(8, 6, 2, activation='relu') | nn.LSTM(8, 6, time_major=True) | nn.LSTM(8, 6, proj_size=3)
        nn.RNN(nn.GRUCell(8, 6)) | nn.RNN(nn.LSTMCell(8, 6)) | nn.BiRNN(nn.SimpleRNNCell(8, 6), nn.SimpleRNNCell(8, 6))
        nn.Linear(8, 3) | nn.LayerNorm(8) | nn.MultiHeadAttention(8, 2) | nn.TransformerEncoderLayer(8, 2, 16)
        nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, normalize_before=True), 2)
        nn.Conv1D(5, 4, 3, padding='SAME') | nn.Conv1D(5, 4, 3, padding=1, padding_mode='reflect')
        nn.Conv1DTranspose(5, 4, 3, 2) | nn.MaxPool1D(2) | nn.AvgPool1D(3, 2, 1) | nn.AdaptiveAvgPool1D(3)
        nn.AdaptiveMaxPool1D(3) | nn.BatchNorm1D(5) | nn.InstanceNorm1D(5) | nn.Pad1D([1, 2], 'replicate')
        nn.Upsample(scale_factor=2, mode='linear', data_format='NCW') | nn.CELU() | nn.ELU() | nn.GELU() | nn.GELU(True)
        nn.GLU() | nn.Hardshrink() | nn.Hardsigmoid() | nn.Hardswish() | nn.Hardtanh() | nn.LeakyReLU()
        nn.LogSigmoid() | nn.LogSoftmax() | nn.Mish() | nn.PReLU(5) | nn.ReLU6() | nn.RReLU() | nn.SELU() | nn.Silu()
        nn.Softmax(1) | nn.Softplus(2, 1) | nn.Softshrink() | nn.Softsign() | nn.Swish() | nn.Tanhshrink()
        nn.ThresholdedReLU(0.2) | nn.Dropout() | nn.AlphaDropout() | nn.Flatten() | nn.Unflatten(2, [2, 4])
        nn.Identity() | nn.utils.weight_norm(nn.Linear(8, 3)) | nn.utils.spectral_norm(nn.Linear(8, 3)) | F.normalize(x)
        F.label_smooth(x) | F.one_hot(whole(x), 5) | F.embedding(whole(x), x[0], padding_idx=1) | x.std(1) | x.var()
        x.median(2) | x.kthvalue(2) | whole(x).mode()[0] | x.sort(1, True) | x.argsort() | x.topk(2, 1, False)
        x.cumsum(1) | x.logcumsumexp(1) | paddle.cummax(x, 1) | paddle.cummin(x, 2) | x.logsumexp(1) | x.norm()
        x.nansum(1) | x.nanmean(1) | x.count_nonzero(1) | x.diff() | x.diagonal(1, 1, 2) | x.trace(0, 1, 2)
        paddle.diag(x[0, 0], 1) | paddle.diag(x[0]) | paddle.diag_embed(x) | x.moveaxis(0, 2) | x.rot90(1, [1, 2])
        x.roll(2, 1) | x.flip([1]) | x.chunk(2, 2) | x.tile([1, 2, 1]) | x[:, 1:4:2, ::-1] | x[..., None, 0] | x[x > 0]
        paddle.crop(x, [1, 2, 3], [1, 1, 2]) | x.unbind(1) | paddle.unique(whole(x), True, True, True)
        paddle.unique(whole(x)[:, :, 0], axis=1) | paddle.unique_consecutive(whole(x))
        paddle.bincount(whole(x).flatten()) | paddle.histogram(x, 4, -1, 1)
        paddle.bucketize(x, paddle.to_tensor([-0.5, 0.0, 0.3])) | paddle.searchsorted(x.sort(), x, right=True)
        paddle.logit(x.abs(), 0.01) | x.frac() | paddle.nan_to_num(x.log()) | x.deg2rad() | x.clip(x.mean())
        paddle.tril(x) | x.repeat_interleave(2, 1) | x.pow(3) | 2**x | 1 / x | paddle.take(x, whole(x))
        paddle.index_add(x, whole(x[0, 0]), 1, paddle.ones([2, 8, 8])) | paddle.masked_fill(x, x > 0, 2)
        paddle.fft.rfft(x).abs() | paddle.signal.stft(x[0], 4, 2).abs()
        paddle.linalg.inv(x[:, :3, :3] + 3 * paddle.eye(3)) | paddle.median(x) | x.median(1, True) | whole(x).median(2)
        x.kthvalue(3, 1, True) | x.mode(1, True)[0] | paddle.cummax(whole(x)) | x.logcumsumexp() | x.diagonal(-2, 2, 1)
        paddle.diag_embed(x, -1, 0, 2) | paddle.diag(x[0, 0], -2, 7)
        paddle.unique_consecutive(whole(x) // 3, True, True) | paddle.histogram(x, 7)
        paddle.unique_consecutive(whole(x[0, :, :1]) // 3, True, True, 0) | paddle.unique(x.round(), dtype='int32')
        paddle.bincount(whole(x[0, 0]), x[0, 1], 9) | paddle.fft.fft2(x, norm='ortho').real()
        paddle.fft.ihfft(x).imag() | paddle.as_real(paddle.fft.ifft(paddle.as_complex(x[..., :2]), axis=1))
        paddle.signal.frame(x, 2, 1, 0) | paddle.crop(x, [2, -1, 3], [0, 2, 1])
        paddle.index_add(x, whole(x[0, 0]), -1, x) | paddle.shard_index(whole(x)[:, :, :1], 6, 2, 1)
        F.sequence_mask(whole(x[0, 0]), 6) | paddle.is_empty(x) | x.numel()
    """,
    "2,5,8 2,5,8": """
        nn.CosineSimilarity(2) | nn.PairwiseDistance() | paddle.atan2(x, y) | paddle.fmax(x, y) | paddle.fmin(x, y)
        paddle.hypot(x, y) | paddle.logaddexp(x, y) | paddle.heaviside(x, y) | paddle.dist(x, y) | paddle.cdist(x, y)
        paddle.cross(x[..., :3], y[..., :3], 2) | paddle.kron(x[0], y[0]) | paddle.outer(x[0, 0], y[0, 0])
        paddle.inner(x, y) | paddle.isclose(x, y, 0.5) | paddle.allclose(x, y) | paddle.equal_all(x, y)
        paddle.einsum('bik,bjk->bij', x, y) | paddle.tensordot(x, y, 3)
        paddle.multiplex([x[0], y[0]], (x[0, :, :1] > 0).astype('int32')) | F.mse_loss(x, y) | F.l1_loss(x, y)
        paddle.static.nn.cond(x.sum() > 0, lambda: x + y, lambda: x - y) | nn.Transformer(8, 2, 1, 1, 16)
        F.scaled_dot_product_attention(*[t.reshape([2, 5, 2, 4]) for t in (x, y, y)], is_causal=True)
    """,
    "4,8 4,8": "nn.Bilinear(8, 8, 3)",
    "2,4,6,8": """
        nn.Conv2D(4, 6, 3, 2, 1, groups=2) | nn.Conv2D(8, 3, 3, data_format='NHWC')
        nn.Conv2D(4, 3, 3, padding=1, padding_mode='circular') | nn.Conv2DTranspose(4, 6, 3, 2, 1, 1)
        nn.MaxPool2D(3, 2, 1, ceil_mode=True) | nn.MaxPool2D(2, return_mask=True)
        nn.AvgPool2D(3, 2, 1, exclusive=False) | nn.AvgPool2D(2, divisor_override=3) | nn.AdaptiveAvgPool2D([4, 3])
        nn.AdaptiveMaxPool2D(3) | nn.BatchNorm2D(4) | nn.InstanceNorm2D(4) | nn.GroupNorm(2, 4)
        nn.LocalResponseNorm(3) | nn.Maxout(2) | nn.Softmax2D() | nn.PixelShuffle(2) | nn.PixelUnshuffle(2)
        nn.ChannelShuffle(2) | nn.Pad2D([1, 0, 2, 1], 'reflect') | nn.ZeroPad2D(1) | nn.Dropout2D()
        nn.UpsamplingBilinear2D(scale_factor=2) | nn.UpsamplingNearest2D([7, 9]) | nn.Upsample([9, 5], mode='bicubic')
        nn.Upsample([3, 5], mode='area') | nn.Unfold([2, 3]) | F.fold(F.unfold(x, [2, 3], 1, 1), [6, 8], [2, 3], 1, 1)
        F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2)
        F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], [2, 4, 5, 5])) | F.temporal_shift(x, 2)
        vision.ops.roi_align(x, boxes(x, 6), count(2, 4), 2) | vision.ops.roi_pool(x, boxes(x, 6), count(2, 4), 2)
        vision.ops.psroi_pool(x.tile([1, 2, 1, 1]) * x[:, :1], boxes(x, 6), count(2, 4), 2)
        vision.ops.nms(boxes(x, 30), 0.3) | vision.ops.nms(boxes(x, 30), 0.3, x.flatten()[-30:])
        vision.ops.prior_box(x, x, [2.0], [4.0], [2.0], flip=True)
        vision.ops.distribute_fpn_proposals(boxes(x, 30) * 90, 2, 5, 4, 224, False, count(12, 18))
        vision.ops.distribute_fpn_proposals(boxes(x, 30) * 9, 2, 5, 4, 224, True, count(30))
        proposals(x - 9, False, 1.0) | Crnn() | TwoStage() | proposals(x, False, 1.0) | proposals(x, True, 0.9)
    """,
    "1,2,4,5,6": """
        nn.Conv3D(2, 3, 2) | nn.Conv3DTranspose(2, 3, 2, 2) | nn.MaxPool3D(2) | nn.AvgPool3D(2)
        nn.AdaptiveAvgPool3D(2) | nn.AdaptiveMaxPool3D(2) | nn.BatchNorm3D(2) | nn.InstanceNorm3D(2)
        nn.Pad3D(1, 'circular') | nn.Upsample(scale_factor=2, mode='trilinear', data_format='NCDHW')
    """,
    "1,3,96,96": """
        vision.models.resnet18() | vision.models.mobilenet_v1(scale=0.25) | vision.models.mobilenet_v2(scale=0.25)
        vision.models.mobilenet_v3_small() | vision.models.shufflenet_v2_x0_25() | vision.models.shufflenet_v2_swish()
        vision.models.squeezenet1_1() | vision.models.densenet121() | vision.models.inception_v3()
        vision.models.resnext50_32x4d() | vision.models.vgg11(num_classes=0)
    """,
    "1,3,224,224": "vision.models.googlenet() | vision.models.alexnet(num_classes=0)",
    "1,1,28,28": "vision.models.LeNet()",
}

# Paddle 2 computes something else from these files than from their layers, or crashes.
LOST_BY_PADDLE_2 = ("x.kthvalue(3, 1, True)", "paddle.as_real(paddle.fft.ifft", "vision.ops.psroi_pool")


def whole(x):
    return (x.abs() * 4.9).astype("int64")


def count(*numbers):
    return paddle.to_tensor(numbers, "int32")


def boxes(x, number):
    corners = x.flatten()[: 4 * number].abs().reshape([number, 4]) * 3
    return paddle.concat([corners[:, :2], corners[:, :2] + corners[:, 2:] + 0.5], 1)


def proposals(x, pixel_offset, eta):
    anchors, size = boxes(x, 48).reshape([6, 8, 1, 4]) * 9, paddle.to_tensor([[40.0, 45.0], [30.0, 50.0]])
    variances = paddle.full([6, 8, 1, 4], 0.5)
    return vision.ops.generate_proposals(
        x[:, :1], x, size, anchors, variances, 40, 20, 0.6, 5.0, eta, pixel_offset, True
    )


class Crnn(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.lstm, self.classes = nn.Conv2D(4, 8, [6, 3]), nn.LSTM(8, 5, 2, "bidirect"), nn.Linear(10, 7)

    def forward(self, x):
        return F.softmax(self.classes(self.lstm(self.conv(x).squeeze(2).transpose([0, 2, 1]))[0]))


class TwoStage(nn.Layer):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(16, 3)

    def forward(self, x):
        regions, _, number = proposals(x, False, 1.0)
        levels, restore, numbers = vision.ops.distribute_fpn_proposals(regions, 2, 4, 3, 12, rois_num=number)
        pooled = [vision.ops.roi_align(x, levels[i], numbers[i], 2, 0.2 / (i + 1)) for i in range(3)]
        return self.head(paddle.gather(paddle.concat(pooled), restore).flatten(1)), number


class Case(nn.Layer):
    def __init__(self, text):
        super().__init__()
        self.inner = eval(text if text.startswith(LAYERS) else f"lambda x, y=None: {text}")

    def forward(self, x):
        return paddle.utils.flatten(self.inner(x))


class PairCase(Case):
    def forward(self, x, y):
        return paddle.utils.flatten(self.inner(x, y))


def save(text, shapes, prefix):
    paddle.seed(0)
    layer, random = (Case, PairCase)[len(shapes) - 1](text), np.random.default_rng(0)
    layer.eval()
    feeds = {name: random.uniform(-1, 1, shape).astype(np.float32) for name, shape in zip("xy", shapes, strict=False)}
    wanted = [result.numpy() for result in layer(*map(paddle.to_tensor, feeds.values()))]
    batch = None if text.startswith(LAYERS) else shapes[0][0]
    specs = [paddle.static.InputSpec([batch, *array.shape[1:]], "float32", name) for name, array in feeds.items()]
    paddle.jit.save(layer, str(prefix), input_spec=specs)
    np.savez(prefix, *wanted, text=text, **feeds)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    listed = [
        (shapes, text.strip())
        for shapes, texts in CASES.items()
        for text in texts.strip().replace("\n", "|").split("|")
    ]
    for number, (shapes, text) in enumerate(listed):
        if paddle.__version__ < "3" and text.startswith(LOST_BY_PADDLE_2):
            continue
        try:
            save(text, [eval(shape) for shape in shapes.split()], Path(sys.argv[1], str(number)))
        except Exception as error:  # each version lacks some, or cannot save them
            print(f"{text} is not saved: {' '.join(str(error).split())[-100:]}")
