"""Writing the network as an ONNX file. docs/onnx.md describes its inputs."""

import copy
import importlib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim

from rebair_sdk.errors import RebairError, first_line, missing_extra
from rebair_sdk.inference.network import Network
from rebair_sdk.inference.onnx_graph import OneImage
from rebair_sdk.io import read_photo
from rebair_sdk.ops import pad_to, resize
from rebair_sdk.ops.homographies import translation
from rebair_sdk.ops.reference_batch import ReferenceBatch
from rebair_sdk.ops.sizes import Size
from rebair_sdk.samples import LEFT
from rebair_sdk.utils.files import PathLike, as_path, check_can_write, write_bytes

INPUTS = ("restored", "enlarged", "scale", "references", "homographies", "sizes")
OUTPUTS = ("result", "usage")
SIDE_MULTIPLE = 128
"""Of an open size: a whole block of the coarse matcher. Any other takes far longer to export."""

_SHORTEST_SIDE, _LONGEST_SIDE = 32, 2048
_LARGEST_ERROR = 5e-4
"""Root mean square. As noise, it would cost a result of 40 dB about 0.01 dB."""


def export_onnx(
    network: Network, path: PathLike, size: Size | None = None, overwrite: bool = True
) -> None:
    """Write it atomically, in float32, once onnxruntime has been seen to agree with torch.

    The file takes one image and any number of references of any size. The image has `size`, as
    (height, width), or without that any sides that are multiples of `SIDE_MULTIPLE`.
    """
    path = as_path(path)
    _check_request(network, path, size, overwrite)
    module = OneImage(copy.deepcopy(network)).cpu().eval()
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            content = _exported(module, size)
            # Of other sizes than those that were traced, where the file allows it.
            trial = _trial_inputs(size or (2 * SIDE_MULTIPLE, SIDE_MULTIPLE), 1)
            found, due = _run(content, trial), module(*trial)[0]
    except Exception as error:  # The exporter and the runtime have many kinds.
        cause = first_line(error.__cause__ or error)
        raise RebairError(f"Cannot export the network to {path}: {cause}.") from error
    if found.shape != due.shape or not (found - due).square().mean().sqrt() <= _LARGEST_ERROR:
        raise RebairError(f"{path} was not written: onnxruntime's result differs from torch's.")
    write_bytes(path, content, replace=overwrite)


def _check_request(network: Network, path: Path, size: Size | None, overwrite: bool) -> None:
    """All before the minutes of work."""
    # The suffix also keeps it from replacing any weights or photo.
    if path.suffix.lower() != ".onnx":
        raise RebairError(f"Cannot write {path}: its name must end in .onnx.")
    if path.is_dir():
        raise RebairError(f"Cannot write {path}: it is a folder.")
    if path.exists() and not overwrite:
        raise RebairError(f"{path} exists already: choose another output, or overwrite it.")
    check_can_write(path)
    if size is not None and not (
        isinstance(size, Sequence)
        and len(size) == 2
        and all(isinstance(n, int) and _SHORTEST_SIDE <= n <= _LONGEST_SIDE for n in size)
    ):
        raise RebairError(
            f"The size is two sides of {_SHORTEST_SIDE} to {_LONGEST_SIDE} pixels, not {size!r}."
        )
    if network.addon.feature_channels:
        raise RebairError(
            "An add-on with feature paths needs its backbone, so it cannot be exported: "
            "train one with the image split."
        )
    if not network.capturable:
        raise RebairError(
            "This network cannot be exported: that needs stages that align for themselves, as in "
            "the preset standard, and matchers of torch calls alone, such as coarse."
        )
    try:
        for package in ("onnx", "onnxscript", "onnxruntime"):
            importlib.import_module(package)
    except ImportError as error:
        raise missing_extra("Exporting to ONNX", "onnx", '"rebair-sdk[onnx]"') from error


def _exported(module: OneImage, size: Size | None) -> bytes:
    from onnxscript import optimizer

    sides = {axis: SIDE_MULTIPLE * Dim(f"blocks{axis}", min=1, max=256) for axis in (2, 3)}
    image, count = None if size else sides, {0: Dim.DYNAMIC}
    program = torch.export.export(
        module,
        # Sizes that are equal here, or 1, would be taken to be so always.
        _trial_inputs(size or (3 * SIDE_MULTIPLE, 5 * SIDE_MULTIPLE), 7),
        dynamic_shapes=(image, image, None, dict.fromkeys((0, 2, 3), Dim.DYNAMIC), count, count),
        strict=False,
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    converted: Any = torch.onnx.export(
        program,
        input_names=INPUTS,
        output_names=OUTPUTS,
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    # Its full optimizer takes as long as all the rest, and runtimes have their own.
    optimizer.inline(converted.model)
    optimizer.fold_constants(converted.model)
    optimizer.remove_unused_nodes(converted.model)
    graph = converted.model.graph
    for part in (graph, *graph.all_nodes()):
        part.metadata_props.clear()  # Tracebacks, with the paths of this machine.
    return converted.model_proto.SerializeToString()


def _run(content: bytes, inputs: Sequence[Tensor]) -> Tensor:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    arrays = {name: tensor.numpy() for name, tensor in zip(INPUTS, inputs, strict=True)}
    return torch.from_numpy(session.run(None, arrays)[0])


def _trial_inputs(size: Size, count: int) -> tuple[Tensor, ...]:
    """A blurred photo, and the sharp one as each reference, placed a little wrongly."""
    (height, width), photo = size, read_photo(LEFT)[..., 100:, 200:]
    extent = height + 9 + count, width + 19 + count
    reference = pad_to(photo[..., : extent[0], : extent[1]], extent)
    sharp = reference[..., 4 : 4 + height, 6 : 6 + width]
    enlarged = resize(resize(sharp, (height // 4, width // 4)), size)
    batch = ReferenceBatch.stack([reference] * count, [translation(4.7, 5.3)] * count, [0] * count)
    inputs = enlarged.lerp(sharp, 0.2), enlarged, torch.tensor([4.0]), *batch[:3]
    return tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs)
