"""What the built-in games' values are known to be: exact formulas, or tables from the grid."""

from hji_cli.references.lookup import Reference, reference_for

__all__ = ["Reference", "reference_for"]
