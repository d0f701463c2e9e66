"""CPU seconds of every public call, with its defaults, on assessments of many shapes.

    python -m benchmarks.calls [SHAPE ...]

A warm-up on a small model excludes imports and compilation, which `benchmarks.commands` measures.
"""

import sys
import tempfile
import warnings
from contextlib import chdir

import pandas as pd
from threadpoolctl import threadpool_limits

import bayescdm as cdm
from bayescdm.studies.common import load_q_matrix
from benchmarks.datasets import build_q_matrix, simulate_booklets, simulate_data
from benchmarks.timing import time_call


def simulate_higher_order(q, n_persons: int = 1000, **keywords) -> cdm.Assessment:
    return simulate_data(q, n_persons, structure="higher-order", **keywords)


MODEL_FACTORIES = {
    "tiny": lambda: cdm.DINA(simulate_data(build_q_matrix(10, 1), 100)),
    "typical": lambda: cdm.GDINA(simulate_higher_order(build_q_matrix(30, 4), rules="gdina")),
    "additive": lambda: cdm.GDINA(simulate_higher_order(build_q_matrix(30, 4), rules="llm"), "llm"),
    "partial-credit": lambda: cdm.GDINA(simulate_higher_order(load_q_matrix("qc_k5_j23"), rules="acdm")),
    "10-attributes": lambda: cdm.DINA(simulate_higher_order(build_q_matrix(40, 10))),
    "200-items": lambda: cdm.DINA(simulate_higher_order(build_q_matrix(200, 4))),
    "booklets": lambda: cdm.DINA(simulate_booklets(5000, 4)),
    "100k-persons": lambda: cdm.DINA(simulate_higher_order(build_q_matrix(30, 4), 100_000)),
    "partial-mastery": lambda: cdm.CAPDINA(simulate_data(build_q_matrix(30, 4), 1000, partial_mastery=True)),
}


def time_public_calls(model) -> dict[str, float]:
    """A fit caches its person scores, criteria and residuals, so only the first call that needs one pays."""
    seconds, data = {}, model.data

    def record_time(name, function):
        result, seconds[name] = time_call(function)
        return result

    data.responses.to_csv("responses.csv")
    record_time("read", lambda: cdm.read("responses.csv", data.q))
    record_time("check", model.check)
    mode = record_time("find_mode", lambda: model.find_mode(random_seed=1, cores=1))
    record_time("standard errors", mode.items)
    if isinstance(model, cdm.GDINA):
        record_time("select_rules", lambda: cdm.select_rules(model, cores=1))
    fit = record_time("sample", lambda: model.sample(random_seed=1, cores=1, progressbar=False))
    record_time("summary", fit.summary)
    record_time("items", fit.items)
    record_time("effects", fit.effects)
    record_time("persons", fit.persons)
    record_time("plausible_values", fit.plausible_values)
    record_time("loo", fit.loo)
    record_time("conditional_dic", fit.conditional_dic)
    record_time("model_fit", fit.model_fit)
    record_time("item_fit", fit.item_fit)
    record_time("ppc", fit.ppc)
    record_time("person_fit", fit.person_fit)
    record_time("reliability", fit.reliability)
    record_time("validate_q", fit.validate_q)
    record_time("prior_influence", fit.prior_influence)
    if isinstance(model, cdm.CAPGDINA):
        record_time("mastery", fit.mastery)
    record_time("score", lambda: fit.score(data.responses.iloc[:1000]))
    record_time("idata", lambda: fit.idata)
    record_time("plot.items", lambda: fit.plot.items().savefig("items.png"))
    record_time("build", model.build)
    record_time("simulate", lambda: cdm.simulate(data.q, data.n_persons, random_seed=1))
    record_time("save", lambda: fit.save("fit.nc"))
    loaded_fit = record_time("load", lambda: cdm.load("fit.nc"))
    record_time("compare", lambda: cdm.compare({"fit": fit, "loaded": loaded_fit}))
    record_time("agreement", lambda: cdm.agreement({"fit": fit, "loaded": loaded_fit}))
    record_time("report", lambda: cdm.report(fit, "report.html"))
    record_time("feedback", lambda: cdm.feedback(fit, "feedback.html", ids=data.persons[:30]))
    return seconds | {"converged": float(fit.converged)}


def main() -> None:
    warnings.simplefilter("ignore", cdm.ConvergenceWarning)
    with tempfile.TemporaryDirectory() as directory, chdir(directory), threadpool_limits(1):
        for model_class in cdm.GDINA, cdm.CAPDINA:
            time_public_calls(model_class(simulate_data(build_q_matrix(8, 2), 100)))
        shapes = sys.argv[1:] or MODEL_FACTORIES
        columns = {shape: time_public_calls(MODEL_FACTORIES[shape]()) for shape in shapes}
    print(pd.DataFrame(columns).to_string(float_format="{:.2f}".format, na_rep=""))


if __name__ == "__main__":
    main()
