"""Which items tell most, and under partial mastery how precise the test is."""

from bayescdm.bank.information import tabulate_curves, tabulate_information
from bayescdm.bank.item_bank import marginalize_estimates
from bayescdm.data.splitting import get_split
from bayescdm.errors import InputError
from bayescdm.reporting import plots
from bayescdm.reporting.document import Block, Plots, Section, Table
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_list

_MAX_PLOTTED_ITEMS = 12
_N_NAMED_ITEMS = 3


def build_sections(estimates: Estimates) -> list[Section]:
    """Build the section, unless the fit has no distribution for the whole population."""
    try:
        marginalize_estimates(estimates)
    except InputError:
        return []
    return [Section("Item information", _build_blocks(estimates))]


def _build_blocks(estimates: Estimates) -> list[Block]:
    table, model = tabulate_information(estimates), estimates.model
    table = table.sort_values(table.columns[0], ascending=False, kind="stable")
    caption = (
        "How much one answer tells about a person of whom nothing else is known. One bit would settle an "
        "attribute that half of all persons have. An item also tells about attributes that it does not "
        "require, if the attributes are correlated."
    )
    if not model.spec.space.is_discrete:
        caption += " An attribute's column is about whether its degree of mastery is above one half."
    blocks: list[Block] = []
    if len(table) > _MAX_PLOTTED_ITEMS:
        caption += f" These are the {_MAX_PLOTTED_ITEMS} most informative items."
    if len(table) >= 2 * _N_NAMED_ITEMS:
        most, least = format_list(table.index[:_N_NAMED_ITEMS]), format_list(table.index[-_N_NAMED_ITEMS:])
        blocks.append(f"The items that tell most are {most}. Those that tell least are {least}.")
    figure = plots.information.plot_information(table[:_MAX_PLOTTED_ITEMS], table.attrs["description"], True)
    blocks += [
        Plots([figure], caption),
        Table(table.reset_index(), "The information of every item, in bits", collapsed=True),
    ]
    if not model.spec.space.is_discrete:
        split = get_split(model.q)
        curves = tabulate_curves(estimates, dif_level=split and split.factor.levels[0])
        caption = (
            "The standard error of a degree of mastery from a person's answers to all items, with the other "
            "attributes at their means. Reported scores are more precise, as they also use the population's "
            "distribution."
        )
        if split:
            caption += f" The items are those where {split.factor.column} is {split.factor.levels[0]}."
        blocks.append(Plots([plots.information.plot_curves(curves)], caption))
    return blocks
