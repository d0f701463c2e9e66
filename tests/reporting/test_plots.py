import gc
import io
import itertools
import warnings
import weakref

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import special

import bayescdm as cdm
from bayescdm.reporting.plots import attributes, canvas
from bayescdm.results.plots import FitPlots

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")  # a machine may have no font for Chinese


def get_marker_positions(figure, label):
    return np.concatenate(
        [line.get_xdata() for axes in figure.axes for line in axes.lines if line.get_label() == label]
    )


def test_items_show_guess_and_one_minus_slip(posterior):
    figure, table = posterior.plot.items(), posterior.items()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == list(table["item"])
    np.testing.assert_allclose(get_marker_positions(figure, "guess"), table["guess"])
    np.testing.assert_allclose(get_marker_positions(figure, "1 \N{MINUS SIGN} slip"), 1 - table["slip"])
    assert len(figure.axes[0].patches) == 1
    assert posterior.plot.items(sort=True).axes[0].get_yticklabels()[0].get_text() == "weak"


def test_probabilities_show_the_groups_of_the_named_items(mode):
    figure, table = mode.plot.probabilities("$y^2$"), mode.probabilities().query("item == '$y^2$'")
    actual = np.concatenate(
        [get_marker_positions(figure, f"{kind} mastered") for kind in ("none", "some", "all")]
    )
    np.testing.assert_allclose(actual, table["estimate"])


def test_only_a_figure_with_labelled_artists_has_a_legend(posterior):
    [legend] = posterior.plot.profiles().legends
    assert [text.get_text() for text in legend.get_texts()] == ["mastered", "not mastered"]
    assert not posterior.plot.base_rates().legends


def test_a_person_is_found_by_id(posterior, data):
    expected = posterior.persons().loc["pupil-7", list(data.q.attributes)].to_numpy(float)
    np.testing.assert_allclose(posterior.plot.person("pupil-7").axes[0].lines[1].get_xdata(), expected)


def test_a_heat_map_masks_unmeasured_attributes(posterior):
    cells = posterior.plot.persons(responses={"分数": 1}).axes[0].images[0].get_array()
    assert cells.mask.tolist() == [[True, False, True]]


def test_the_mastery_histogram_matches_simulation(partial):
    values, rng = partial.estimates.values, np.random.default_rng(1)
    probits = [rng.multivariate_normal(*draw, 2000) for draw in zip(values["mu"], values["cov"], strict=True)]
    mastery = special.ndtr(np.concatenate(probits))
    proportions = [np.histogram(column, 10, (0, 1))[0] / len(mastery) for column in mastery.T]
    np.testing.assert_allclose(
        attributes.compute_mastery_histogram(partial.estimates), proportions, atol=0.006
    )


def test_a_response_curve_runs_from_guess_to_one_minus_slip(partial):
    row = partial.items().set_index("item").loc["分数"]
    curve = partial.plot.surface("分数").axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(curve, np.linspace(row.guess, 1 - row.slip, len(curve)))


def test_a_selection_shows_the_deciding_p_values(selection):
    tests = selection.table.query("test == 'lr' and rule == 'dino'")
    rejected = tests[[selection.rules[item, 1] != "dino" for item in tests["item"]]]
    np.testing.assert_allclose(
        get_marker_positions(cdm.plot_selection(selection), "dino"), rejected["p_adjusted"].clip(1e-4)
    )


def test_every_plot_draws_names_verbatim_and_changes_no_matplotlib_state(posterior, partial, selection):
    from matplotlib import pyplot

    with mpl.rc_context({"text.usetex": True, "font.size": 30}):
        original_params = mpl.rcParams.copy()
        figures = [
            *(
                getattr(posterior.plot, name)()
                for name in ("probabilities", "base_rates", "profiles", "persons")
            ),
            posterior.plot.person("pupil-0"),
            posterior.plot.trace("base_rate[$x_1$]"),
            partial.plot.mastery(),
            partial.plot.correlations(),
            partial.plot.surface("Q2"),
            cdm.plot_comparison(cdm.compare({"$x_1$": selection.chosen, "b": selection.saturated})),
        ]
        for figure in figures:
            assert "$x_1$" in canvas.to_svg(figure)
        assert dict.items(mpl.rcParams) == dict.items(original_params)
    assert not pyplot.get_fignums()


def fit_covariate():
    data, _ = cdm.simulate([[1, 0], [0, 1]] * 4, person_data=pd.DataFrame({"$x$": range(200)}), random_seed=1)
    return cdm.DINA(data, covariates=["$x$"]).find_mode(starts=1)


DRAW_IN_AXES = {
    **{
        name: lambda get_fixture, ax, name=name: getattr(get_fixture("posterior").plot, name)(ax=ax)
        for name in vars(FitPlots)
        if not name.startswith("_")
    },
    "contrasts": lambda _, ax: fit_covariate().plot.contrasts(ax=ax),
    "coefficients": lambda _, ax: fit_covariate().plot.coefficients(ax=ax),
    "growth": lambda get_fixture, ax: get_fixture("growth_fit").plot.growth(ax=ax),
    "transitions": lambda get_fixture, ax: get_fixture("growth_fit").plot.transitions(ax=ax),
    "items": lambda get_fixture, ax: get_fixture("large").plot.items(ax=ax),
    "rules": lambda get_fixture, ax: get_fixture("averaged").plot.rules(ax=ax),
    "person": lambda get_fixture, ax: get_fixture("posterior").plot.person("pupil-0", ax=ax),
    "mesa": lambda get_fixture, ax: get_fixture("posterior").plot.mesa("$y^2$", ax=ax),
    "mastery": lambda get_fixture, ax: get_fixture("partial").plot.mastery(ax=ax),
    "information_curves": lambda get_fixture, ax: get_fixture("partial").plot.information_curves(ax=ax),
    "surface": lambda get_fixture, ax: get_fixture("partial").plot.surface("$y^2$", ax=ax),
    "selection": lambda get_fixture, ax: cdm.plot_selection(get_fixture("selection"), ax=ax),
    "comparison": lambda get_fixture, ax: cdm.plot_comparison(
        cdm.compare({"$x_1$": get_fixture("selection").chosen, "b": get_fixture("mode")}), ax=ax
    ),
}


@pytest.mark.parametrize("name", DRAW_IN_AXES)
def test_a_plot_draws_in_the_given_axes_with_the_users_fonts(request, name):
    with mpl.rc_context({"font.family": "DejaVu Serif"}):
        figure = Figure((8, 4))
        other, ax = figure.subplots(1, 2)
        formula = ax.text(0, 0, "$z^2$")
        other_state = other.get_position().bounds, len(other.get_children())
        assert DRAW_IN_AXES[name](request.getfixturevalue, ax) is figure
    assert ax.get_title()
    assert all(axes.has_data() for axes in ax.child_axes or [ax])
    assert (other.get_position().bounds, len(other.get_children())) == other_state
    assert (figure.legends, figure.get_suptitle()) == ([], "")
    texts = [text for text in ax.findobj(Text) if text.get_text() and text is not formula]
    assert {text.get_fontfamily()[0] for text in texts} == {"DejaVu Serif"}
    assert formula.get_parse_math()
    assert not any(text.get_parse_math() for text in texts if "$" in text.get_text())


def test_axes_get_the_same_markers_and_their_own_legend(posterior):
    figure = posterior.plot.items(ax=Figure().subfigures(1, 2)[1].subplots())
    np.testing.assert_allclose(get_marker_positions(figure, "guess"), posterior.items()["guess"])
    assert "guess" in [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def test_heat_maps_show_the_tables_values(posterior, averaged):
    cells = posterior.plot.correlations().axes[0].collections[0].get_array()
    np.testing.assert_allclose([cells[1, 0], cells[2, 0], cells[2, 1]], posterior.correlations()["estimate"])
    [axes] = averaged.plot.rules().axes
    items, rules = (
        [label.get_text() for label in axis.get_ticklabels()] for axis in (axes.yaxis, axes.xaxis)
    )
    for row in averaged.rule_probabilities().itertuples():
        assert (
            axes.collections[0].get_array()[items.index(row.item), rules.index(row.rule)] == row.probability
        )


def test_a_figure_is_freed_with_its_last_reference(posterior):
    figure = weakref.ref(posterior.plot.convergence())
    gc.collect()
    assert figure() is None


def test_a_figure_finds_a_font_for_other_scripts(posterior):
    if canvas._find_font_family("分") == "DejaVu Sans":
        pytest.skip("no installed font has Chinese")
    with warnings.catch_warnings(action="error"):
        posterior.plot.items().savefig(io.BytesIO())


@pytest.mark.parametrize("name", ["items", "base_rates", "profiles", "persons"])
def test_labels_neither_overlap_nor_overflow_a_large_plot(large, name):
    figure = getattr(large.plot, name)()
    FigureCanvasAgg(figure).draw()
    labels = [
        text.get_window_extent().padded(-1)
        for text in figure.findobj(Text)
        if text.get_visible() and text.get_text().startswith(("An_item", "Attribute"))
    ]
    assert len(labels) == (150 if name == "items" else 12)
    assert not any(one.overlaps(other) for one, other in itertools.combinations(labels, 2))
    assert all(figure.bbox.contains(*corner) for label in labels for corner in label.corners())


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(1, 50), min_size=1, max_size=60), st.integers(1, 8))
def test_splitting_keeps_every_row_once(sizes, n_parts):
    parts = canvas.split_rows(np.array(sizes), n_parts)
    assert [row for part in parts for row in range(len(sizes))[part]] == list(range(len(sizes)))
    assert len(parts) <= n_parts


@pytest.mark.parametrize(
    ("fit", "draw", "message"),
    [
        ("posterior", lambda plot: plot.items("unknown"), "no item 'unknown'"),
        ("posterior", lambda plot: plot.items([]), "items is empty"),
        ("posterior", lambda plot: plot.person("unknown"), "no person 'unknown'"),
        ("posterior", lambda plot: plot.trace("guess[wek]"), r"Try 'guess\[weak\]'"),
        ("posterior", lambda plot: plot.mastery(), "requires partial mastery"),
        ("posterior", lambda plot: plot.profiles(0), "n is 0"),
        ("posterior", lambda plot: plot.items(ax=Figure().subplots(2)), "ax has the type ndarray"),
        ("mode", lambda plot: plot.trace(), "no chains"),
        ("partial", lambda plot: plot.profiles(), "no profile proportions"),
        ("partial", lambda plot: plot.surface("Q2", 2), "steps of 'Q2' are 1 to 1"),
        ("partial", lambda plot: plot.surface("Q2", attributes="a & b"), "that Q2 requires"),
    ],
)
def test_invalid_arguments_are_explained(request, fit, draw, message):
    with pytest.raises(cdm.InputError, match=message):
        draw(request.getfixturevalue(fit).plot)


@pytest.mark.slow
@pytest.mark.parametrize("setup_code", ["", "import matplotlib.pyplot as plt; plt.close(plt.figure())"])
def test_a_notebook_shows_a_plot_once(posterior, tmp_path, setup_code):
    import nbclient
    import nbformat

    posterior.save(tmp_path / "fit.nc")
    cells = [setup_code, f"import bayescdm as cdm\ncdm.load({str(tmp_path / 'fit.nc')!r}).plot.base_rates()"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.execute(notebook)
    assert sum("image/png" in output.get("data", {}) for output in notebook.cells[1].outputs) == 1
