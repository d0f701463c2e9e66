"""The works that reports cite."""

from collections.abc import Iterable

from bayescdm.reporting.document import Section

# A work is listed if its key appears in a paragraph or a caption.
_WORKS = {
    "Cui & Li, 2015": (
        "Cui, Y., & Li, J. (2015). Evaluating person fit for cognitive diagnostic assessment. Applied "
        "Psychological Measurement, 39, 223-238."
    ),
    "de la Torre, 2011": (
        "de la Torre, J. (2011). The generalized DINA model framework. Psychometrika, 76, 179-199."
    ),
    "de la Torre & Chiu, 2016": (
        "de la Torre, J., & Chiu, C.-Y. (2016). A general method of empirical Q-matrix validation. "
        "Psychometrika, 81, 253-273."
    ),
    "de la Torre & Douglas, 2004": (
        "de la Torre, J., & Douglas, J. A. (2004). Higher-order latent trait models for cognitive "
        "diagnosis. Psychometrika, 69, 333-353."
    ),
    "Gu & Xu, 2019": (
        "Gu, Y., & Xu, G. (2019). The sufficient and necessary condition for the identifiability and "
        "estimability of the DINA model. Psychometrika. doi:10.1007/s11336-018-9619-8"
    ),
    "Gu & Xu, 2021": (
        "Gu, Y., & Xu, G. (2021). Sufficient and necessary conditions for the identifiability of the "
        "Q-matrix. Statistica Sinica, 31, 449-472."
    ),
    "Johnson & Sinharay, 2018": (
        "Johnson, M. S., & Sinharay, S. (2018). Measures of agreement to assess attribute-level "
        "classification accuracy and consistency for cognitive diagnostic assessments. Journal of "
        "Educational Measurement, 55, 635-664."
    ),
    "Junker & Sijtsma, 2001": (
        "Junker, B. W., & Sijtsma, K. (2001). Cognitive assessment models with few assumptions, and "
        "connections with nonparametric item response theory. Applied Psychological Measurement, 25, "
        "258-272."
    ),
    "Ma, 2020": (
        "Ma, W. (2020). Evaluating the fit of sequential G-DINA model using limited-information measures. "
        "Applied Psychological Measurement, 44, 167-181."
    ),
    "Ma & de la Torre, 2016": (
        "Ma, W., & de la Torre, J. (2016). A sequential cognitive diagnosis model for polytomous responses."
        " British Journal of Mathematical and Statistical Psychology, 69, 253-275."
    ),
    "Ma & de la Torre, 2019": (
        "Ma, W., & de la Torre, J. (2019). Category-level model selection for the sequential G-DINA model. "
        "Journal of Educational and Behavioral Statistics, 44."
    ),
    "Ma & de la Torre, 2020": (
        "Ma, W., & de la Torre, J. (2020). An empirical Q-matrix validation method for the sequential "
        "G-DINA model. British Journal of Mathematical and Statistical Psychology, 73, 142-163."
    ),
    "Maydeu-Olivares, 2013": (
        "Maydeu-Olivares, A. (2013). Goodness-of-fit assessment of item response theory models. "
        "Measurement, 11, 71-101."
    ),
    "Shang et al., 2021": (
        "Shang, Z., Erosheva, E. A., & Xu, G. (2021). Partial-mastery cognitive diagnosis models. Annals of"
        " Applied Statistics, 15(3)."
    ),
    "Shu et al., 2023": (
        "Shu et al. (2023). An explicit form with continuous attribute profile of the partial mastery DINA "
        "model. doi:10.3102/10769986231159436"
    ),
    "Sinharay & Almond, 2007": (
        "Sinharay, S., & Almond, R. G. (2007). Assessing fit of cognitive diagnostic models. Educational "
        "and Psychological Measurement, 67, 239-257."
    ),
    "Vehtari et al., 2017": (
        "Vehtari et al. (2017). Practical Bayesian model evaluation using leave-one-out cross-validation "
        "and WAIC. Statistics and Computing, 27(5). doi:10.1007/s11222-016-9696-4"
    ),
    "Vehtari et al., 2021": (
        "Vehtari et al. (2021). Rank-normalization, folding, and localization: An improved R-hat for "
        "assessing convergence of MCMC. Bayesian Analysis, 16(2). doi:10.1214/20-BA1221"
    ),
}


def list_references(sections: Iterable[Section]) -> list[str]:
    """List the works that the paragraphs and captions cite."""
    blocks = [block for section in sections for block in section.blocks]
    text = " ".join(block if isinstance(block, str) else block.caption for block in blocks)
    return [work for key, work in _WORKS.items() if key in text]
