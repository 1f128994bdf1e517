"""What users are told when something is wrong."""


class RebairError(Exception):
    """A problem that the user can fix. The message is one sentence that names the cause."""


class RebairWarning(UserWarning):
    """Something is off, but the work can go on."""


def missing_extra(feature: str, extra: str, package: str) -> RebairError:
    return RebairError(f"{feature} needs the extra `{extra}`: run `pip install {package}`.")


def first_line(error: BaseException) -> str:
    """Another library's complaint, cut to fit inside one of our sentences."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".: ") if lines else type(error).__name__
