from . import datasets
from .api.comparison import agreement, compare, plot_comparison
from .api.dif import detect_dif, plot_dif
from .api.loading import load
from .api.reports import feedback, report
from .api.selection import Selection, plot_selection, select_rules
from .api.simulation import simulate
from .comparison.criteria import Criterion
from .data.assessment import Assessment
from .data.reading import read
from .errors import ConvergenceWarning, InputError
from .models import CAPDINA, CAPGDINA, DINA, GDINA, SequentialGDINA
from .results.fit import Fit
from .results.mode import Mode
from .results.posterior import Posterior
from .spec.priors import Priors
from .spec.simulation import Truth
from .studies.planning import plan
from .studies.runner import run_study

__version__: str
__all__ = [
    "CAPDINA", "CAPGDINA", "DINA", "GDINA", "Assessment", "ConvergenceWarning", "Criterion", "Fit",
    "InputError", "Mode", "Posterior", "Priors", "Selection", "SequentialGDINA", "Truth", "agreement",
    "compare", "datasets", "detect_dif", "feedback", "load", "plan", "plot_comparison", "plot_dif",
    "plot_selection", "read", "report", "run_study", "select_rules", "simulate",
]  # fmt: skip
