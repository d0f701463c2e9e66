"""The marginal likelihood as PyTensor Ops: a mixture over C support points of S Bernoulli steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Constant, Op, node_rewriter
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize

from bayescdm.arrays import Floats, Ints
from bayescdm.distributions.compilation import create_implementation, jit_for_op
from bayescdm.distributions.linear_predictor import is_linear_softmax
from bayescdm.kernels.jit import jit_helper
from bayescdm.kernels.likelihood.mixture import accumulate_expected_counts, compute_log_likelihoods
from bayescdm.kernels.likelihood.patterns import Patterns, Responses
from bayescdm.kernels.likelihood.softmax import accumulate_softmax_counts

_MIN_PROBABILITY = 1e-150  # a class prior that has underflowed still has a gradient


def build_log_likelihoods(
    responses: Responses, success_probability: TensorVariable, class_priors: TensorVariable
) -> TensorVariable:
    """Build the (N,) log-likelihoods, from (S, C) ``success_probability`` and (U, C) ``class_priors``."""
    return _LogLikelihoods()(success_probability, class_priors, responses.pattern_index, *responses.patterns)


def build_total_log_likelihood(
    responses: Responses, success_probability: TensorVariable, class_priors: TensorVariable
) -> TensorVariable:
    """Build the log-likelihood weighted by the pattern counts. One pass gives it and its gradient."""
    return _build_total(success_probability, class_priors, responses.pattern_counts, responses.patterns)


def _build_total(
    probability: TensorVariable, priors: TensorVariable, pattern_counts: Floats, tree: Sequence[Any]
) -> TensorVariable:
    if is_linear_softmax(priors):
        design, coefficients = priors.owner.inputs
        return _TotalSoftmaxLogLikelihood()(probability, coefficients, design, pattern_counts, *tree)[0]
    return _TotalLogLikelihood()(probability, priors, pattern_counts, *tree)[0]


@jit_for_op
def _compute_pointwise(probability: Floats, priors: Floats, pattern_index: Ints, *tree: Ints) -> Floats:
    by_pattern = compute_log_likelihoods(Patterns(*tree), probability.copy(), priors.copy())
    return by_pattern[pattern_index]


@jit_for_op
def _compute_total(
    probability: Floats, priors: Floats, pattern_counts: Floats, *tree: Ints
) -> tuple[Floats, Floats, Floats]:
    clipped = np.maximum(priors, _MIN_PROBABILITY)
    expected = accumulate_expected_counts(Patterns(*tree), pattern_counts.copy(), probability.copy(), clipped)
    d_probability = _differentiate_outcomes(expected.outcome_counts, probability)
    return np.array(expected.log_likelihood), d_probability, expected.class_counts / clipped


@jit_for_op
def _compute_softmax_total(
    probability: Floats, coefficients: Floats, design: Floats, pattern_counts: Floats, *tree: Ints
) -> tuple[Floats, Floats, Floats]:
    expected = accumulate_softmax_counts(
        Patterns(*tree), pattern_counts.copy(), probability.copy(), design.copy(), coefficients.copy()
    )
    d_probability = _differentiate_outcomes(expected.outcome_counts, probability)
    return np.array(expected.log_likelihood), d_probability, expected.d_coefficients


@jit_helper
def _differentiate_outcomes(outcome_counts: Floats, probability: Floats) -> Floats:
    d_success = outcome_counts[:, 1] / np.maximum(probability, _MIN_PROBABILITY)
    d_failure = outcome_counts[:, 0] / np.maximum(1 - probability, _MIN_PROBABILITY)
    return d_success - d_failure


class _MixtureOp(Op):  # type: ignore[misc]
    """Calls ``kernel`` on success probabilities, class priors, one vector, and the fields of `Patterns`."""

    __props__ = ()

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        result = self.kernel(*inputs)
        for output, value in zip(outputs, result if len(outputs) > 1 else [result], strict=True):
            output[0] = value

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[index < 2] * len(node.outputs) for index in range(len(node.inputs))]


class _LogLikelihoods(_MixtureOp):
    """Each person's log-likelihood. The vector is the pattern index."""

    kernel = staticmethod(_compute_pointwise)

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(value) for value in inputs]
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=tensors[2].type.shape)])

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        probability, priors, pattern_index, *tree = inputs
        pattern_counts = pt.zeros(Patterns(*tree).prior_index.shape[0])[pattern_index].inc(cotangents[0])
        _, *gradient = _TotalLogLikelihood()(probability, priors, pattern_counts, *tree)
        return [*gradient, *(DisconnectedType()() for _ in inputs[2:])]


class _TotalLogLikelihood(_MixtureOp):
    """The total, and its gradients in the first two inputs. The vector is the pattern counts."""

    kernel = staticmethod(_compute_total)

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(value) for value in inputs]
        gradients = [pt.tensor(dtype="float64", shape=tensor.type.shape) for tensor in tensors[:2]]
        return Apply(self, tensors, [pt.dscalar(), *gradients])

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        if all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            gradient = [cotangents[0] * output for output in outputs[1:]]
        else:
            gradient = [grad_not_implemented(self, k, inputs[k], "No second derivatives.") for k in range(2)]
        return [*gradient, *(DisconnectedType()() for _ in inputs[2:])]


class _TotalSoftmaxLogLikelihood(_TotalLogLikelihood):
    """The coefficients take the role of the class priors, and the design precedes the pattern counts."""

    kernel = staticmethod(_compute_softmax_total)  # type: ignore[assignment]


def _merge_sum(fgraph: Any, node: Apply) -> list[TensorVariable] | None:
    """Samplers apply this rewrite before they differentiate, so one pass gives both density and gradient."""
    source = node.inputs[0].owner
    if source is None or not isinstance(source.op, _LogLikelihoods) or node.outputs[0].ndim:
        return None
    probability, priors, pattern_index, *tree = source.inputs
    if not isinstance(pattern_index, Constant):
        return None
    pattern_counts = np.bincount(pattern_index.data).astype(np.float64)
    return [_build_total(probability, priors, pattern_counts, tree)]


register_canonicalize(node_rewriter([Sum])(_merge_sum), name="bayescdm_merge_sum")
register_funcify_default_op_cache_key(_MixtureOp)(create_implementation)
