"""One attack a file. Each is found by the `Attack` at its top level, and sees only a `Case`."""
