"""The `[scanner]` table of a protocol: geometry, units and noise, one module a family."""
