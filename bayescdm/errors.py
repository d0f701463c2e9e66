"""Public exception and warning types."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Option:
    """A keyword argument that an error message names, so that each interface can print it in its own syntax.

    Parameters
    ----------
    name : str
        The Python keyword.
    value : object, optional
        The suggested value. The default, ``...``, means that the message names only the keyword.

    Examples
    --------
    >>> str(Option("missing", 9)), str(Option("missing"))
    ('missing=9', 'missing=')
    """

    name: str
    value: object = ...

    @property
    def has_value(self) -> bool:
        """Whether the option suggests a value."""
        return self.value is not ...

    def __str__(self) -> str:
        return f"{self.name}={self.value!r}" if self.has_value else f"{self.name}="


class InputError(ValueError):
    """Input that the user can correct. The message names the argument, the value and the remedy.

    Parameters
    ----------
    *parts : str or Option
        The parts of the message, which are concatenated without a separator. They are stored in ``args``.

    Examples
    --------
    >>> str(InputError("Pass ", Option("missing", 9), "."))
    'Pass missing=9.'
    """

    def __init__(self, *parts: str | Option) -> None:
        super().__init__(*parts)

    def format_message(self, format_option: Callable[[Option], str]) -> str:
        """Format the message with another syntax for its options.

        Parameters
        ----------
        format_option : callable
            Converts an `Option` to text.

        Returns
        -------
        str
            The message.

        Examples
        --------
        >>> error = InputError("Pass ", Option("missing", 9), ".")
        >>> error.format_message(lambda option: f"--{option.name} {option.value}")
        'Pass --missing 9.'
        """
        return "".join(format_option(part) if isinstance(part, Option) else str(part) for part in self.args)

    def __str__(self) -> str:
        return self.format_message(str)


class ConvergenceWarning(UserWarning):
    """A fit stopped before it converged, so its results should not be reported."""
