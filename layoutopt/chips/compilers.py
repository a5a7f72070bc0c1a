"""Finds the part of a chip that writes the files which an app loads."""

from layoutopt import chips
from layoutopt.chips.finding import find_runtime
from layoutopt.errors import UsageError
from layoutopt.runtimes.building import Compiler
from layoutopt.runtimes.protocol import Runtime


def find_compiler(spelling: str) -> tuple[Runtime, Compiler]:
    spellings = {chip: chips.part(chip, "runtime").SPELLINGS for chip in chips.NAMES if chips.part(chip, "compiler")}
    kind, _, detail = (part.strip() for part in str(spelling).partition(":"))
    for chip, names in spellings.items():
        if names[0].partition(":")[0] == kind.lower() and chips.part(chip, "runtime").runtime(detail):
            return find_runtime(spelling), chips.part(chip, "compiler")
    choices = ", ".join(name for names in spellings.values() for name in names)
    raise UsageError(f"cannot compile for `{spelling}`; choose one of {choices}")
