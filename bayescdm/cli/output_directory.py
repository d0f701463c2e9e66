"""The output directory, which holds the files of one run. Files that no run wrote are never removed.

A run writes to a staging directory, and then exchanges the earlier run's files for its own. A manifest
records the command and each file's digest. A file lock, which ends with its process, excludes other runs.
"""

import hashlib
import json
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bayescdm.errors import InputError

_LOCK, _MANIFEST, _STAGING = ".bayescdm-lock", ".bayescdm-manifest.json", ".bayescdm-staging"
_REMEDY = "Choose another --out"

type Writers = Mapping[str, Callable[[Path], object]]


@contextmanager
def open_output_directory(
    arguments: Namespace, files: Mapping[str, bool]
) -> Iterator[Callable[[Writers], None]]:
    """Lock ``--out``, verify that writing loses no data, and yield the function that writes the results.

    ``files`` maps every file name of the command to whether this run writes it. The yielded function takes a
    writer for each name. Without ``--out`` it does nothing.
    """
    if (directory := arguments.out) is None:
        yield lambda writers: None
        return
    names, staging = [name for name in files if files[name]], directory / _STAGING

    def write_results(writers: Writers) -> None:
        for name in names:
            writers[name](staging / name)
        digests = {name: _compute_digest(staging / name) for name in names}
        manifest = {"command": arguments.command, "files": digests}
        (staging / _MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
        _exchange_files(directory, _find_replaceable_files(arguments, files), names)
        print(f"\nWrote {', '.join(names)} to {directory}")

    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(directory / _LOCK, blocking=False))
            shutil.rmtree(staging, ignore_errors=True)  # of a run that was killed
            staging.mkdir()
        except Timeout:
            raise InputError(f"Another run is writing to {directory}. {_REMEDY}, or wait for it.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {directory} ({error.strerror}). {_REMEDY}.") from None
        stack.callback(shutil.rmtree, staging, ignore_errors=True)
        _find_replaceable_files(arguments, files)
        yield write_results


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_manifest(directory: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((directory / _MANIFEST).read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}


def _find_replaceable_files(arguments: Namespace, files: Mapping[str, bool]) -> list[str]:
    """Return the earlier run's files, or raise `InputError` if any must be kept."""
    directory = arguments.out
    manifest, existing = _read_manifest(directory), [name for name in files if (directory / name).exists()]
    digests = manifest.get("files", {})
    input_paths = [value for value in vars(arguments).values() if isinstance(value, Path) and value.exists()]
    for path in (directory / name for name in existing):
        if path.is_dir() or any(map(path.samefile, input_paths)):
            raise InputError(f"{path} is {'a directory' if path.is_dir() else 'an input file'}. {_REMEDY}.")
    if manifest.get("command") != arguments.command and any((directory / name).exists() for name in digests):
        raise InputError(
            f"{directory} contains the results of bayescdm {manifest.get('command')}. {_REMEDY}."
        )
    if existing and not arguments.overwrite:
        raise InputError(
            f"{directory} already contains {', '.join(existing)}. {_REMEDY}, or add --overwrite."
        )
    for name in existing:
        if not files[name] and digests.get(name) != _compute_digest(directory / name):
            raise InputError(
                f"{directory / name} would not belong to the new results, and was edited or is not from the "
                f"last run. {_REMEDY}, or move that file."
            )
    return existing


def _exchange_files(directory: Path, old_names: list[str], new_names: list[str]) -> None:
    """Move all old files out before any new one moves in, and undo the moves after an exception."""
    staging = directory / _STAGING
    old_names = [*old_names, _MANIFEST] if (directory / _MANIFEST).exists() else old_names
    moves = [(directory / name, staging / f"{name}.old") for name in old_names]
    moves += [(staging / name, directory / name) for name in (_MANIFEST, *new_names)]
    for name in set(old_names) & set(new_names):
        shutil.copymode(directory / name, staging / name)
    with ExitStack() as undo:
        for source, target in moves:
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()
