"""Runs a result in its chip's emulator, takes back what does harm, and repairs it. See docs/checking.md."""

from layoutopt.checking.check import check_on_chip
from layoutopt.checking.inspection import check_is_emulated, inspect_values, verify_on_chip

__all__ = ["check_is_emulated", "check_on_chip", "inspect_values", "verify_on_chip"]
