"""The field's networks through `proxedge export`, and DPIR against deepinv's."""
