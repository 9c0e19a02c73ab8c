"""The one error that this package raises for bad files and impossible networks."""


class NetworkError(ValueError):
    """The message is fit to show to a user."""
