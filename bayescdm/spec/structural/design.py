"""The design matrix of a structural model in which each person has their own prior."""

import hashlib
from typing import NamedTuple, Self

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment


class PersonDesign(NamedTuple):
    """U distinct rows of R terms, and the persons to whom they apply."""

    matrix: Floats  # (U, R)
    prior_index: Ints  # (N,)
    data_digest: str

    @classmethod
    def from_data(cls, matrix: Floats, prior_index: Ints, data: Assessment) -> Self:
        """Create the design of the persons in ``data``."""
        return cls(matrix, prior_index, _compute_digest(data))

    def applies_to(self, data: Assessment) -> bool:
        """Return whether ``data`` has the ids and the scores of the design's persons."""
        return self.data_digest == _compute_digest(data)


def _compute_digest(data: Assessment) -> str:
    """Ids alone would not do: new persons without ids are numbered like the fitted ones."""
    ids = repr(list(map(str, data.persons))).encode()
    return hashlib.sha256(ids + data.scores.tobytes()).hexdigest()
