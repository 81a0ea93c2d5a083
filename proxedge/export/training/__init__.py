"""The networks that `proxedge train` builds, their training, checkpoints and export."""
