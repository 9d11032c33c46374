"""Formulas. formulaic parses them and codes their terms; their factors are evaluated here, by group and with gaps."""

from .design import FormulaDesign
from .formula import Formula

__all__ = ["Formula", "FormulaDesign"]
