"""Parameters in a reader's words, in place of labels such as ``probability[I18|10]``."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product

from bayescdm.reporting.disclosure import find_withheld_coords
from bayescdm.reporting.document import Block, Finding, Plots, Section, Table
from bayescdm.reporting.terms import get_terms, list_required_attributes
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.text import format_list

_TEMPLATES = {
    "guess": "the guess of {}",
    "slip": "the slip of {}",
    "probability": "the chance of passing {}",
    "rule": "the probability of {}",
    "proportions": "the share of profile {}",
    "intercept": "the intercept of {}",
    "mu": "the probit mean of {}",
    "cov": "the covariance of {} with {}",
    "explained_cov": "the explained covariance of {} with {}",
    "residual_cov": "the residual covariance of {} with {}",
    "corr": "the correlation of {} with {}",
    "coefficient": "the effect of {} on {}",
    "cluster_effect": "the effect of {} on {}",
    "cluster_sd": "the SD of the clusters' effects on {}",
    "cluster_corr": "the correlation of the clusters' effects on {} and {}",
}
_OCCASION_TEMPLATES = {
    "proportions": "the share of profile {1} at {0}",
    "learning": "the rate of learning {1} from {0}",
    "forgetting": "the rate of forgetting {1} from {0}",
    "persistence": "the persistence of {1} from {0}",
    "initial_weights": "the initial weight of profile {}",
    "transition_weights": "the weight of profile {1} from {0}",
    "coefficient": "the effect of {1} on {2} at {0}",
}
_SCALAR_NAMES = {"slope": "the slope on ability", "concentration": "the concentration"}
_WITHHELD_NAME = "a parameter of a withheld level"


def _number_fields(template: str) -> str:
    """Number the fields from 1, which leaves field 0 for a leading dimension."""
    return template.format(*(f"{{{index}}}" for index in range(1, 3)))


def describe_latent_groups(model: Model) -> list[str]:
    """Name the required attributes that each latent group has: "none", "all" or "only a and b"."""
    descriptions = []
    for step, profiles in enumerate(model.measurement.latent_groups.reduced_profiles):
        required = list_required_attributes(model, step)
        descriptions += [
            "none",
            *(f"only {format_list(compress(required, row))}" for row in profiles[1:-1]),
            "all",
        ]
    return descriptions


@dataclass(frozen=True, eq=False)
class ParameterNames:
    """Translates the row labels of a fit's summary. A user's own variable keeps its label."""

    estimates: Estimates

    @cached_property
    def _templates(self) -> dict[str, str]:
        """A template takes the labels of an entry, in the order of the parameter's dimensions."""
        model, predictors = self.estimates.model, self.estimates.model.structural.get_predictors()
        templates = _TEMPLATES | {"base_rate": f"the {get_terms(model).rate} of {{}}"}
        if model.data.occasions:
            rate = f"the {get_terms(model).rate} of {{1}} at {{0}}"
            return templates | _OCCASION_TEMPLATES | {"base_rate": rate}
        copied = {name: _number_fields(text) for name, text in (templates | _SCALAR_NAMES).items()}
        if not predictors.columns:
            return templates
        return templates | {
            **{f"subgroup_{name}": f"{text} where {{0}}" for name, text in copied.items()},
            **{
                f"baseline_{name}": f"{text} at the baseline"
                for name, text in (templates | _SCALAR_NAMES).items()
            },
            "adjusted_base_rate": f"{copied['base_rate']} if everyone had {{0}}",
            "cluster_base_rate": f"{copied['base_rate']} in {{0}}",
        }

    @cached_property
    def withheld_labels(self) -> set[str]:
        """The labels of the parameters of levels that a report withholds."""
        coords, withheld = (
            self.estimates.coords,
            find_withheld_coords(self.estimates),
        )
        return {
            label
            for parameter in self.estimates.model.spec.parameters.values()
            for dim in withheld.keys() & parameter.dims
            for label in parameter.label_entries(coords | {dim: sorted(withheld[dim])})
        }

    @cached_property
    def _name_by_label(self) -> dict[str, str]:
        model, coords = self.estimates.model, self.estimates.coords
        steps, measurement = model.q.step_labels, model.measurement
        groups = zip(measurement.latent_groups.step_index, describe_latent_groups(model), strict=True)
        words = coords | {
            "group": [f"{steps[step]} ({text} mastered)" for step, text in groups],
            "candidate": [f"{rule} at {steps[step]}" for step, rule in measurement.candidates],
        }
        predictors = model.structural.get_predictors()
        if subgroup := predictors.subgroup:
            words["subgroup"] = [f"{subgroup.column} is {level}" for level in subgroup.levels]
        if cluster := predictors.cluster:
            words["cluster"] = [f"{cluster.column} {level}" for level in cluster.levels]
        names = {
            f"base_rate[{name}]": f"the {get_terms(model).rate} of {name}" for name in model.q.attributes
        }
        for name in self._templates.keys() & model.spec.parameters.keys():
            parameter = model.spec.parameters[name]
            if len(parameter.dims) == self._templates[name].count("{"):
                entries = product(*(words[dim] for dim in parameter.dims))
                texts = (self._templates[name].format(*entry) for entry in entries)
                names.update(zip(parameter.label_entries(coords), texts, strict=True))
        return names | dict.fromkeys(self.withheld_labels, _WITHHELD_NAME)

    def translate_text(self, text: str) -> str:
        """Replace each label in ``text``. Names may contain brackets, so only a whole label matches."""
        parts, position = [], 0
        for match in re.finditer(r"\b\w+\[|\bbaseline_\w+", text):
            stops = [match.end(), *(end.end() for end in re.compile(r"\]").finditer(text, match.end()))]
            labels = [label for stop in stops if (label := text[match.start() : stop]) in self._name_by_label]
            if labels and match.start() >= position:
                parts += [text[position : match.start()], self._name_by_label[labels[-1]]]
                position = match.start() + len(labels[-1])
        return "".join([*parts, text[position:]])

    def translate_finding(self, finding: Finding) -> Finding:
        """Translate a finding's detail."""
        return replace(finding, detail=self.translate_text(finding.detail))

    def translate_section(self, section: Section) -> Section:
        """Translate a section's findings, paragraphs and ``parameter`` columns."""
        blocks, findings = map(self._translate_block, section.blocks), section.findings
        return replace(section, blocks=list(blocks), findings=list(map(self.translate_finding, findings)))

    def _translate_block(self, block: Block) -> Block:
        if isinstance(block, str):
            return self.translate_text(block)
        if isinstance(block, Plots) or "parameter" not in block.frame:
            return block
        names = [self.translate_text(str(label)).removeprefix("the ") for label in block.frame["parameter"]]
        return Table(block.frame.assign(parameter=names), block.caption, block.collapsed)
