"""Contract tests, for plugins to call from their own tests."""

from rebair_sdk.testing.contracts import check_adaptation, check_backbone, check_matcher, photo

__all__ = ["check_adaptation", "check_backbone", "check_matcher", "photo"]
