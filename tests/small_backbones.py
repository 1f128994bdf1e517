"""Each built-in architecture, tiny and with random weights."""

from spandrel.architectures.DRCT import DRCT
from spandrel.architectures.SwinIR import SwinIR
from spandrel_extra_arches.architectures.Restormer import Restormer

from rebair_edsr.network import EDSR
from rebair_liif import network as liif
from rebair_liif.encoders import EdsrEncoder, RdnEncoder

SWIN = {"img_size": 16, "window_size": 8, "embed_dim": 12, "depths": [2], "num_heads": [2]}
MODELS = {
    "edsr/x3": lambda: EDSR(3, 8, 2),
    "swinir/classical": lambda: SwinIR(upscale=2, upsampler="pixelshuffle", **SWIN),
    "swinir/real": lambda: SwinIR(upscale=4, upsampler="nearest+conv", **SWIN),
    "swinir/grey": lambda: SwinIR(upscale=1, in_chans=1, **SWIN),
    "swinir/jpeg": lambda: SwinIR(
        upscale=1, img_range=255.0, **{**SWIN, "window_size": 7, "img_size": 14}
    ),
    "drct/x4": lambda: DRCT(
        upscale=4, upsampler="pixelshuffle", gc=4, **{**SWIN, "window_size": 16, "img_size": 32}
    ),
    "restormer/colour": lambda: Restormer(dim=8, num_blocks=[1] * 4, num_refinement_blocks=1),
    "liif/edsr": lambda: liif.Liif(EdsrEncoder(8, 2, 1), [76, 16, 16, 3], 0.5, 0.5),
    "liif/rdn": lambda: liif.Liif(RdnEncoder(8, 2, 2, 4), [76, *[16] * 6, 3], 0.5, 0.5),
}
