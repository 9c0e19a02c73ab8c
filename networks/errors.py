"""The one error that this package raises for bad files and impossible networks."""


class NetworkError(ValueError):
    """The message is fit to show to a user."""


def brief(error: Exception) -> str:
    """A library's error as part of one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
