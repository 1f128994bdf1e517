"""Restoring videos. It needs the extra `video`."""

from rebair_sdk.errors import missing_extra

try:
    import av  # noqa: F401
except ImportError as error:
    raise missing_extra("Video", "video", '"rebair-sdk[video]"') from error

from rebair_sdk.video.api import VideoResult, restore_frames, restore_video
from rebair_sdk.video.reading import Frame, read_frames

__all__ = ["Frame", "VideoResult", "read_frames", "restore_frames", "restore_video"]
