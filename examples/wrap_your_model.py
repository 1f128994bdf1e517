"""Give a model that rebair-sdk has never seen the detail of a reference photo."""

from torch import nn
from torch.nn import functional as F

from rebair_sdk import psnr, wrap
from rebair_sdk.testing import photo

model = nn.Upsample(scale_factor=4, mode="bicubic")  # Yours: N x 3 x H x W in 0..1, in and out.

scene = photo(260, 340)
sharp, reference = scene[..., :240, :320], scene[..., 9:, 15:]
image = F.interpolate(sharp, scale_factor=1 / 4, mode="bicubic", antialias=True)

restorer = wrap(model)
print(restorer)
print(f"alone: {psnr(restorer(image), sharp):.2f} dB")
print(f"with the reference: {psnr(restorer(image, [reference]), sharp):.2f} dB")
