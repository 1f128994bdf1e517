"""Finding and reading the published checkpoint."""

from pathlib import Path

from rebair_pdcnet.network import PdcNet
from rebair_sdk import RebairError
from rebair_sdk.plugin import cache_folder, read_weights

_FILE = "PDCNet_plus_megadepth.pth.tar"
_PAGE = "https://drive.google.com/file/d/151X9ovbOG35tbPjioV5CYk_5GKQ8FErw/view"
# The file is a training snapshot, and pickles these beside the weights.
_TRAINER_CLASSES = (
    "admin.model_constructor.NetConstructor",
    "admin.settings.Settings",
    "admin.local.EnvironmentSettings",
    "admin.stats.AverageMeter",
    "admin.stats.StatValue",
)


def load_network(path: str | Path | None) -> PdcNet:
    if path is None:
        path = cache_folder() / _FILE
        if not path.exists():
            raise RebairError(
                f"The matcher pdcnet needs its weights, which are for non-commercial use: "
                f"download them from {_PAGE} and save them as {path}."
            )
    weights = read_weights(path, skipping=_TRAINER_CLASSES)
    network = PdcNet()
    try:
        # The file also has a level of `pyramid` that is never run.
        network.load_state_dict({name: weights[name] for name in network.state_dict()})
    except (KeyError, RuntimeError) as error:
        raise RebairError(f"{path} does not hold PDCNet+ weights: use {_FILE}.") from error
    return network
