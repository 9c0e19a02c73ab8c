"""The failures that are reported as one line, without a traceback."""


class UserError(Exception):
    """Something the user can put right. The message gives the cause and, where known, the cure."""


class InferenceError(UserError):
    """The network or the GPU produced something that cannot be trusted."""
