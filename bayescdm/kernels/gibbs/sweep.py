"""The Gibbs sampler's loop. It calls moves by address, so that only those that a model uses are compiled."""

from typing import Any

import numpy as np

from bayescdm.arrays import Ints
from bayescdm.kernels.arrays import copy_vector
from bayescdm.kernels.gibbs.state import GibbsContext
from bayescdm.kernels.intrinsics import borrow_arrays, call_address
from bayescdm.kernels.jit import jit_kernel
from bayescdm.kernels.records import count_words, load_record, store_record

EXTENDED = -1  # in place of a context's index


@jit_kernel
def pack_context(context: GibbsContext) -> Ints:
    """Return the words of ``context``, which point to its arrays. The caller must keep those alive.

    Numba would compile the loop again for each length of a tuple of contexts.
    """
    words = np.empty(count_words(context), np.int64)
    store_record(words, borrow_arrays(context))
    return words


@jit_kernel
def run_sweeps(
    contexts: tuple[GibbsContext, Any],
    packed: Ints,
    moves: Ints,
    n_sweeps: int,
    current: Ints,
    draws: Ints,
    rng: np.random.Generator,
) -> None:
    """Run ``n_sweeps`` sweeps, and copy ``current`` to the D rows of ``draws``. D is 0 or divides them.

    Each row of ``moves`` has the address of a `jit_move`, its argument, its period and its context. It runs
    in every sweep whose number is a multiple of the period or, for 0, before a draw is stored. Its context is
    a row of ``packed``, or for ``EXTENDED`` ``contexts``: the whole sample's, and any further record.
    """
    contexts = borrow_arrays(contexts)
    sweep_count, thin = contexts[0].state.n_sweeps, n_sweeps // max(len(draws), 1)
    for sweep in range(1, n_sweeps + 1):
        is_stored = len(draws) > 0 and sweep % thin == 0
        sweep_count[0] += 1
        for move in range(len(moves)):
            address, argument, period, index = moves[move, 0], moves[move, 1], moves[move, 2], moves[move, 3]
            if not (sweep_count[0] % period == 0 if period else is_stored):
                continue
            if index == EXTENDED:
                call_address(address, contexts, argument, rng)
            else:
                call_address(address, load_record(packed[index], contexts[0]), argument, rng)
        if is_stored:
            copy_vector(current, draws[sweep // thin - 1])
