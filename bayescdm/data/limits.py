"""Size limits. Larger input is rejected before any computation starts."""

import psutil

from bayescdm.errors import InputError, Option

MAX_PERSONS = 20_000_000
MAX_ITEMS = 10_000
MAX_STEPS = 20_000
MAX_STEPS_PER_ITEM = 100  # scores are stored as int8
MAX_ATTRIBUTES = 16
MAX_ATTRIBUTES_PER_STEP = 10
MAX_CHAIN_ATTRIBUTES = 10  # binary ones, over several occasions
MAX_SATURATED_ATTRIBUTES = 5  # 992 parameters for each transition
MAX_PARTIAL_ATTRIBUTES = 8  # degrees of mastery, over several occasions
MAX_PARTIAL_OCCASIONS = 12  # a particle smoother's error at the first occasion grows with their number
MAX_SUBGROUPS = 100
MAX_TERMS = 100  # of all covariates


def require_at_most(count: float, limit: int, description: str, *remedy: str | Option) -> None:
    """Raise `InputError` if ``count`` exceeds ``limit``.

    Parameters
    ----------
    count : float
        The requested size.
    limit : int
        The largest valid size.
    description : str
        The plural noun phrase that completes "There are 17 ...".
    *remedy : str or Option
        The parts of the message's last sentence.

    Examples
    --------
    >>> require_at_most(12, MAX_ITEMS, "items", "Select fewer with ", Option("items"), ".")
    """
    if count > limit:
        raise InputError(f"There are {count:,.0f} {description}, and the limit is {limit:,}. ", *remedy)


def require_memory(n_bytes: float, operation: str, *remedy: str | Option) -> None:
    """Raise `InputError` if an operation needs more memory than is available.

    Parameters
    ----------
    n_bytes : float
        The estimated allocation.
    operation : str
        The subject of the message, such as "Storing 1,000 draws".
    *remedy : str or Option
        The parts of the message's last sentence.

    Examples
    --------
    >>> require_memory(8_000, "Storing 1,000 draws", "Request fewer with ", Option("draws"), ".")
    """
    if n_bytes > (available_bytes := _get_available_memory()):
        raise InputError(
            f"{operation} needs about {n_bytes / 1e9:,.1f} GB of memory, and {available_bytes / 1e9:,.1f} GB "
            "is available. ",
            *remedy,
        )


def _get_available_memory() -> int:
    """Return the available bytes, within the address-space limit (``ulimit -v``) where there is one."""
    available_bytes = psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            return max(0, min(available_bytes, limit - process.memory_info().vms))
    return available_bytes
