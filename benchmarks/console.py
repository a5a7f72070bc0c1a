"""What the scripts print: help, versions and Markdown tables."""

import argparse
import os
import platform
from importlib import metadata

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # every script imports this module before onnxruntime


def new_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def print_versions(*packages: str) -> None:
    names = dict.fromkeys(["layoutopt", "onnx", "onnxruntime", *packages])
    try:
        versions = ", ".join(f"{name} {metadata.version(name)}" for name in names)
    except metadata.PackageNotFoundError as error:
        raise SystemExit(f"{error.name} is not installed: pip install -e '.[bench]'") from error
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{versions}; Python {platform.python_version()}; {machine}.\n")


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def megabytes(size: int) -> str:
    if size < 10_000:
        return "<0.01" if size else "0"
    return f"{size / 1e6:.2f}"
