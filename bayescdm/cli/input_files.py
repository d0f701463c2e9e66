"""The positional arguments that name response files, one per occasion, and the Q-matrix."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bayescdm.errors import InputError


def split_input_files(arguments: Sequence[Path | None]) -> tuple[Any, Path | None]:
    """Return the responses and the Q-matrix, which is the last of several files unless that has a label."""
    paths = [path for path in arguments if path is not None]
    q = paths.pop() if len(paths) > 1 and not _split_label(paths[-1])[0] else None
    return collect_responses(paths), q


def collect_responses(paths: Sequence[Path]) -> Any:
    """Return one file, a list of files, or a dict of them if they are written as LABEL=FILE."""
    labels, files = zip(*map(_split_label, paths), strict=True)
    if not any(labels):
        return list(files) if len(files) > 1 else files[0]
    if len(set(labels) - {""}) < len(files):
        raise InputError(
            f"Give every response file its own label, as in pre={files[0].name}, or give none a label."
        )
    return dict(zip(labels, files, strict=True))


def _split_label(path: Path) -> tuple[str, Path]:
    label, separator, file = str(path).partition("=")
    return (label, Path(file)) if separator and not path.exists() else ("", path)
