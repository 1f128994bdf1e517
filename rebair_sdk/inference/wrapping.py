"""`wrap`: choosing the parts of a restorer."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, get_args

import torch

from rebair_sdk.backbones.adaptation import Adaptation, load_adaptation
from rebair_sdk.backbones.loading import load_backbone
from rebair_sdk.errors import RebairError
from rebair_sdk.inference import addon_files, addon_sources
from rebair_sdk.inference.addon_manifest import Manifest
from rebair_sdk.inference.network import Network, Quality
from rebair_sdk.inference.network_runner import NetworkRunner
from rebair_sdk.inference.restorer import Restorer
from rebair_sdk.inference.saved_matchers import harmless_options, warn_of_other_matchers
from rebair_sdk.inference.saved_plugins import check_matcher_installed, naming_missing_plugin
from rebair_sdk.matching.matcher import Matcher, load_matcher
from rebair_sdk.refiner.addon import Addon
from rebair_sdk.refiner.config import AddonConfig, StageConfig
from rebair_sdk.utils.config import Role
from rebair_sdk.utils.devices import DTYPES, Precision
from rebair_sdk.utils.files import PathLike

MatcherChoice = str | Matcher

_MATCHERS = {"rough": "coarse", "robust": "ccn", "precise": "flow"}
"""Of a new add-on."""


def wrap(
    model: Any,
    *,
    addon: PathLike | AddonConfig | None = "auto",
    split: str = "auto",
    matchers: MatcherChoice | Sequence[MatcherChoice | None] | None = None,
    adapt: str | Adaptation | None = None,
    precision: Precision | Literal["auto"] = "auto",
    device: str | torch.device = "auto",
    tile: int | Literal["auto"] | None = "auto",
    quality: Quality = "best",
    compile: bool = False,
    plugin: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Restorer:
    """Give a frozen restoration model the ability to use references. The model is never changed.

    Args:
        model: An `nn.Module` from N x C x H x W in 0..1 to the same, a checkpoint, or a name.
        addon: "auto" for the shipped one, a saved one (a folder, a file, a URL or hf://), an
            `AddonConfig` for a new one to train, or None for the bare backbone.
        split: Where the add-on meets the model: "image", "features" (the plugin's feature split)
            or the name of the model's last layer. The last two give a saved image-space add-on
            feature paths to train. "auto" leaves a saved add-on as it is, and gives a new one the
            features if a plugin knows them.
        matchers: Names or objects. Each replaces the add-on's matcher of the same role. Or give
            one for each stage, with None for a stage that is to go on from the one before.
        adapt: A test-time adaptation, by name or as an object.
        precision: "auto" takes the fastest type that is safe for the device and the model.
        device: "auto" leaves a live module where it is, and puts a file on a GPU that works.
        tile: The side of the model's tiles, in pixels of its input, or None for no tiles. "auto"
            cuts up only inputs that would need gigabytes.
        quality: "fast" stops after the add-on's first stage.
        compile: Run the network through `torch.compile`, anew for each size of image.
        plugin: Settles a tie between plugins that claim the model. "none" asks no plugin.
        settings: For the plugin: what a checkpoint does not record, such as EDSR's `res_scale`.
            Any model takes `pixel_range` and `output_range`.
    """
    if precision != "auto" and precision not in DTYPES:
        raise RebairError(f"The precision must be auto, {', '.join(DTYPES)}, not {precision!r}.")
    if tile not in ("auto", None) and not (isinstance(tile, int) and tile >= 16):
        raise RebairError(f"The tile must be auto, none or at least 16 pixels, not {tile!r}.")
    if quality not in get_args(Quality):
        raise RebairError(f"The quality must be best or fast, not {quality!r}.")
    saved, stages, name = None, None, "new"
    if isinstance(addon, str | os.PathLike):
        name = "shipped" if addon == "auto" else addon_sources.name_of(addon)
        saved, stages, _ = addon_sources.read_saved(
            addon_files.SHIPPED if addon == "auto" else addon
        )
    elif addon is not None and not isinstance(addon, AddonConfig):
        raise RebairError(
            f'addon= is "auto", a path, a URL, an AddonConfig or None, not {addon!r}.'
        )
    with naming_missing_plugin(name, saved.plugins if saved else ()):
        backbone = load_backbone(model, split, plugin, settings, device)
        backbone.tile = tile
        if saved and addon != "auto":
            addon_files.check_fit(name, saved, backbone)
        if saved and saved.split == "features":
            backbone.require_features(saved.layer, saved.feature_channels, f"The add-on {name}")
    if isinstance(addon, AddonConfig):
        stages = Addon(addon, backbone.feature_channels if backbone.spec.split else None)
    elif saved and stages and saved.split == "image" and split not in ("auto", "image"):
        stages = stages.with_features(backbone.feature_channels)

    runner = None
    if stages:
        defaults = saved.matchers if saved else _default_matchers(stages.config)
        roles = [stage.role for stage in stages.config.stages]
        chosen = _choose_matchers(
            matchers or (), roles, defaults, partial(_own_matcher, name, saved)
        )
        warn_of_other_matchers(name, defaults, saved.matcher_records if saved else (), chosen)
        runner = NetworkRunner(Network(stages, chosen, quality), compile)
    return Restorer(
        backbone, runner, name, _adaptation(adapt), None if precision == "auto" else precision
    )


def _default_matchers(config: AddonConfig) -> list[str | None]:
    """A stage that aligns for itself needs a rough flow, and only if it is the first."""
    return [
        _MATCHERS[stage.role]
        if isinstance(stage, StageConfig)
        else (None if index else _MATCHERS["rough"])
        for index, stage in enumerate(config.stages)
    ]


def _own_matcher(addon: str, saved: Manifest | None, stage: int, name: str) -> Matcher:
    if saved is None:
        return load_matcher(name)
    check_matcher_installed(addon, name, saved.plugins)
    record = dict(enumerate(saved.matcher_records)).get(stage)
    return load_matcher(name, **harmless_options(addon, name, record))


def _choose_matchers(
    choices: MatcherChoice | Sequence[MatcherChoice | None],
    roles: Sequence[Role],
    defaults: Sequence[str | None],
    load_default: Callable[[int, str], Matcher],
) -> list[Matcher | None]:
    """One for each stage. Choices go to the stages of their role, or else in order."""
    listed = (
        choices if isinstance(choices, Sequence) and not isinstance(choices, str) else [choices]
    )
    given = [None if choice is None else _as_matcher(choice) for choice in listed]
    by_role = {matcher.role: matcher for matcher in given if matcher}
    if len(by_role) == len(given) and by_role.keys() <= set(roles):
        return [
            by_role.get(role) or (load_default(stage, name) if name else None)
            for stage, (role, name) in enumerate(zip(roles, defaults, strict=True))
        ]
    if len(given) != len(roles) or not given[0]:
        labels = ", ".join(matcher.label if matcher else "None" for matcher in given)
        raise RebairError(
            f"The matchers {labels} do not fit the add-on's stages ({', '.join(roles)}): give at "
            "most one of each role, or one for each stage. Only a later stage can have None."
        )
    return given


def _as_matcher(choice: MatcherChoice) -> Matcher:
    matcher = load_matcher(choice) if isinstance(choice, str) else choice
    if not isinstance(matcher, Matcher) or getattr(matcher, "role", None) not in (
        "robust",
        "precise",
    ):
        raise RebairError(
            f"{type(matcher).__name__} is not a Matcher with a role, robust or precise."
        )
    return matcher


def _adaptation(adapt: str | Adaptation | None) -> Adaptation | None:
    if isinstance(adapt, str):
        return load_adaptation(adapt)
    if adapt is not None and not isinstance(adapt, Adaptation):
        raise RebairError(f"adapt= is a name or an Adaptation, not {adapt!r}.")
    return adapt
