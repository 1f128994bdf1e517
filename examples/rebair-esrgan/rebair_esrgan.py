"""A feature split for ESRGAN and Real-ESRGAN. spandrel does the loading."""

from dataclasses import replace

import rebair_sdk
from rebair_sdk import Claim, hookimpl

# The first dense block, as each of ESRGAN's three code bases names it.
KEYS = {
    "model.1.sub.0.RDB1.conv1.0.weight",
    "RRDB_trunk.0.RDB1.conv1.weight",
    "body.0.rdb1.conv1.weight",
}


def load(weights: "rebair_sdk.Weights") -> "rebair_sdk.BackboneSpec":
    spec = rebair_sdk.describe(weights, "spandrel")
    last_layer, _ = list(spec.module.named_modules())[-1]
    return replace(spec, split=last_layer)


@hookimpl
def rebair_claim_weights(weights: "rebair_sdk.Weights") -> Claim | None:
    return Claim(lambda: load(weights)) if KEYS & weights.keys() else None
