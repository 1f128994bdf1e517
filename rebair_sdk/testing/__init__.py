"""Contract tests, for plugins to call from their own tests. Each raises `AssertionError`."""

from rebair_sdk.testing.adaptations import check_adaptation
from rebair_sdk.testing.backbones import check_backbone
from rebair_sdk.testing.common import photo
from rebair_sdk.testing.matchers import check_matcher

__all__ = ["check_adaptation", "check_backbone", "check_matcher", "photo"]
