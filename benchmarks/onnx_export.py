"""The shipped network in onnxruntime against torch: python onnx_export.py FILE.onnx [SCENES].

The file is exported first, unless it exists.
"""

import sys
import time
from pathlib import Path
from statistics import fmean

import onnxruntime
import torch
from common import EVAL_SCENES

from rebair_sdk import psnr, wrap
from rebair_sdk.inference.onnx_export import INPUTS, SIDE_MULTIPLE
from rebair_sdk.io import read_photo
from rebair_sdk.ops import resize, to_rgb

path, scenes = Path(sys.argv[1]), EVAL_SCENES[:: -(-len(EVAL_SCENES) // int([*sys.argv, 99][2]))]
restorer = wrap("tiny-edsr-x4", precision="fp32", device="cpu")
if not path.exists():
    start = time.process_time()
    restorer.export_onnx(path)
    print(f"export: {time.process_time() - start:.0f} CPU seconds", flush=True)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = torch.get_num_threads()
session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

rows = []
for scene in scenes:
    target = to_rgb(read_photo(scene.photos[0]))
    height, width = (n - n % SIDE_MULTIPLE for n in target.shape[2:])
    target = target[..., :height, :width]
    image = resize(target, (height // 4, width // 4)).clamp(0, 1)
    inputs = restorer.network_inputs(image, scene.photos[1:])
    arrays = {name: tensor.numpy() for name, tensor in zip(INPUTS, inputs, strict=False)}
    start = time.process_time()
    with torch.no_grad():
        due = restorer.network(*inputs)[0]
    middle = time.process_time()
    found = torch.from_numpy(session.run(None, arrays)[0])
    ratio = (time.process_time() - middle) / (middle - start)
    gain, error = (psnr(a, target) - psnr(b, target) for a, b in ((due, inputs[0]), (found, due)))
    rows.append((gain, abs(error), ratio))
    print(f"{width}x{height}, {len(inputs[3])} references: {gain:+.2f} dB, off by {error:+.5f}")
gains, errors, ratios = zip(*rows, strict=True)
print(f"{path.stat().st_size / 1e6:.0f} MB; mean gain {fmean(gains):+.2f} dB")
print(f"off by {max(errors):.5f} dB at most, in {fmean(ratios):.1f} times torch's CPU time")
