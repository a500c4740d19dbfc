"""`Routine`: the notes of loading that ask nothing of the user."""


class Routine(str):
    """A note on what nearly every such file needs. `inspect` prints it, and training does not."""

    __slots__ = ()
