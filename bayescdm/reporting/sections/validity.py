"""The faults of the data or the design that undermine a whole fit. They lead every summary and report."""

from bayescdm.checks.registry import run_check
from bayescdm.reporting.document import Finding
from bayescdm.reporting.sections import linking
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_list

_MIN_EFFECTIVE_SIZE = 10


def list_findings(estimates: Estimates) -> list[Finding]:
    """Report a tiny sample, reversed items, unmeasured attributes, an unidentified design and drift."""
    screening, findings = estimates.provenance.screening, []
    if screening.effective_size < _MIN_EFFECTIVE_SIZE:
        size = f"{screening.effective_size:.2g}"
        cause = "A few weights dominate. " if screening.n_respondents >= _MIN_EFFECTIVE_SIZE else ""
        detail = f"{cause}That is too few persons to calibrate a test, so do not rely on the estimates."
        findings.append(Finding(f"The effective sample size is {size}.", detail, "alarm"))
    if items := screening.reversed_items:
        detail = "Those who do well on related items do worse there. Correct the scoring, and fit again."
        findings.append(Finding(f"Check the key of {format_list(items, 8)}.", detail, "alarm"))
    if attributes := screening.unmeasured_attributes:
        headline = f"The responses do not show that the test measures {format_list(attributes, 8)}."
        detail = "The items there are no more related than chance allows, so do not rely on those scores."
        findings.append(Finding(headline, detail, "alarm"))
    design = run_check("design", estimates).table
    if len(failed := design.loc[["distinguishable", "identifiable"]].query("passed == False")):
        findings.append(
            Finding("The design may not identify the model.", failed["detail"].iloc[0], "caution")
        )
    return findings + linking.list_findings(estimates)
