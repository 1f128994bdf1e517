"""What decides a GPU's speed, counted on any device."""

from contextlib import ExitStack

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_READS = {Tensor.tolist, Tensor.cpu}
_WAITS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "unique")


class DeviceWork(ExitStack):
    """`calls` are the torch calls that are not views, and `waits` those that read results back."""

    def __enter__(self):
        self.calls, self.waits, counts = 0, 0, self

        class Calls(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, arguments=(), options=None):
                counts.calls += not function.is_view
                counts.waits += function.__name__.startswith(_WAITS)
                return function(*arguments, **options or {})

        # On a CPU these never reach the dispatcher.
        class Reads(TorchFunctionMode):
            def __torch_function__(self, function, types, arguments=(), options=None):
                counts.waits += function in _READS
                return function(*arguments, **options or {})

        self.enter_context(Calls())
        self.enter_context(Reads())
        return self
