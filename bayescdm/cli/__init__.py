"""The command line: a thin layer on the public API."""

import io
import sys
import warnings
from collections.abc import Sequence

from bayescdm.cli.arguments import build_parser, format_option
from bayescdm.errors import ConvergenceWarning, InputError

EXIT_BAD_INPUT, EXIT_NOT_CONVERGED, EXIT_INTERRUPTED = 2, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in ``argv``, or in ``sys.argv`` if it is None, and return the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # redirected output on Windows is not Unicode
    arguments = build_parser().parse_args(argv)
    try:
        from bayescdm.cli.commands import COMMANDS  # after parsing, so that --help loads no large library

        # Each command prints the convergence status itself.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            converged = COMMANDS[arguments.command](arguments)
    except (InputError, OSError) as error:
        message = error.format_message(format_option) if isinstance(error, InputError) else error
        print(f"error: {message}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return EXIT_INTERRUPTED
    return 0 if converged else EXIT_NOT_CONVERGED
