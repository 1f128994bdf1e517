"""Small models that are built as other packages build theirs."""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional as F

from rebair_sdk import wrap


def trained(name="tiny-edsr-x2"):
    return wrap(name, addon=None, precision="fp32", device="cpu").backbone.module


class Around(nn.Module):
    """`after(net(before(image)))`."""

    def __init__(self, net=None, before=None, after=None):
        super().__init__()
        self.net, self.before, self.after = net or nn.Identity(), before, after

    def forward(self, image):
        output = self.net(self.before(image) if self.before else image)
        return self.after(output) if self.after else output


class Block(nn.Module):
    def __init__(self, first, second, res_scale):
        super().__init__()
        self.body, self.res_scale = nn.Sequential(first, nn.ReLU(), second), res_scale

    def forward(self, features):
        return features + self.res_scale * self.body(features)


class OriginalEdsr(nn.Module):
    """Has the layers of one of our EDSRs under the authors' names, and works in 0..255."""

    def __init__(self, net):
        super().__init__()
        self.sub_mean, self.add_mean = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
        for shift, sign in ((self.sub_mean, -255), (self.add_mean, 255)):
            shift.weight.data = torch.eye(3).view(3, 3, 1, 1)
            shift.bias.data = sign * net.mean.flatten()
        self.head = nn.Sequential(net.conv_first)
        blocks = (Block(block.conv1, block.conv2, block.res_scale) for block in net.body)
        self.body = nn.Sequential(*blocks, net.conv_after_body)
        self.tail = nn.Sequential(net.upsample, net.conv_last)

    def unshifted(self, image):
        shallow = self.head(image)
        return self.tail(shallow + self.body(shallow))

    def forward(self, image):
        return self.add_mean(self.unshifted(self.sub_mean(image)))


class SrttaEdsr(OriginalEdsr):
    def __init__(self, net):
        super().__init__(net)
        self.upsampler = self.tail[0]


class SuperImageEdsr(OriginalEdsr):
    """Keeps the mean shifts of 0..255, never runs them, and works in 0..1."""

    def __init__(self, net):
        super().__init__(net)
        for layer in net.modules():
            if isinstance(layer, nn.Conv2d):
                layer.bias.data = layer.bias / 255
        net.conv_first.bias.data -= (net.conv_first.weight * net.mean).sum((1, 2, 3))
        net.conv_last.bias.data += net.mean.flatten()

    def forward(self, image):
        return self.unshifted(image)


class Windowed(nn.Module):
    """As transformers' Swin2SR: takes multiples of its window only, and returns an ordered dict."""

    def __init__(self, window):
        super().__init__()
        self.window, self.mix = window, nn.Conv2d(3 * window**2, 3 * window**2, 1)

    def forward(self, pixel_values):
        windows = F.pixel_unshuffle(pixel_values, self.window)
        picture = F.pixel_shuffle(windows + 0.01 * self.mix(windows), self.window)
        return OrderedDict(reconstruction=picture, hidden_states=(windows.flatten(2),))
