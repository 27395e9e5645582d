"""What the built-in games' values are known to be: exact formulas, or tables from the grid."""

from hji_cli.references.lookup import reference_for
from hji_cli.references.reference import Reference

__all__ = ["Reference", "reference_for"]
