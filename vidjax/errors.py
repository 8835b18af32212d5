"""Mistakes that the user can fix. The command line prints these without a traceback."""


class UserError(ValueError):
    """A wrong path, field, shape or file. The message names it and the fix."""


class MediaError(UserError):
    """A media file that cannot be read whole. The message names the file and the cause."""
