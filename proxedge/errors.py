"""The errors that proxedge raises on purpose. Each message names a cause and a remedy."""


class ProxedgeError(ValueError):
    """The input, a setting or the installation does not allow what was asked."""


class DeviceError(ProxedgeError):
    """The requested execution provider cannot run the work."""


class CancelledError(ProxedgeError):
    """`Pipeline.cancel` ended the run."""


class DivergenceError(ProxedgeError):
    """An iteration blew up or produced values that are not numbers."""


class WriteError(ProxedgeError):
    """An output cannot be written: the disk is full, or the place is not writable."""
