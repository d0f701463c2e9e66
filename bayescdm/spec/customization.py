"""The description of a model whose priors a user stated in PyMC."""

from bayescdm.spec.model_spec import FAMILIES, ModelSpec, UserPriors
from bayescdm.spec.structural.design import PersonDesign
from bayescdm.spec.structural.person_specific import (
    PersonSpecificMeans,
    PersonSpecificProportions,
    PersonSpecificStructure,
)

_PERSON_SPECIFIC_TYPES: dict[str, type[PersonSpecificStructure]] = {
    "binary": PersonSpecificProportions,
    "partial": PersonSpecificMeans,
}


def apply_user_priors(spec: ModelSpec, user_priors: UserPriors | None) -> ModelSpec:
    """Record ``user_priors``. A user's proportions can be any, so their structure is the saturated one."""
    if user_priors is None:
        return spec
    structural = spec.structural
    if "proportions" in user_priors.replaced:
        create_structure = FAMILIES["binary"].structures["saturated"]
        structural = create_structure("saturated", spec.space, structural.priors, structural.n_persons)
    return ModelSpec(spec.measurement, structural, user_priors)


def get_person_specific_type(spec: ModelSpec) -> type[PersonSpecificStructure]:
    """Return the structural model with a prior for each person on the latent space of ``spec``."""
    return _PERSON_SPECIFIC_TYPES[spec.space.mastery]


def apply_person_design(spec: ModelSpec, design: PersonDesign | None) -> ModelSpec:
    """Give each person their own prior. ``design`` is None in a fit that was saved without its persons."""
    population = spec.structural
    structural = get_person_specific_type(spec)(
        "person-specific",
        spec.space,
        population.priors,
        population.n_persons,
        population=population,
        design=design,
    )
    return ModelSpec(spec.measurement, structural, spec.user_priors)
