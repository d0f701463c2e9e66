import warnings
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.inference.mcmc.draws import Draws

ATTRIBUTES = ["<script>", "a & b", "$x_1$"]
ITEMS = ["<b>one</b>", "分数", "дроби", "$y^2$", "weak", *(f"Q{number}" for number in range(7))]
REQUIRED = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 0], [0, 1, 0]]
REQUIRED += [[0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1]]


class Page(HTMLParser):
    """A parsed HTML page: its body text, the text of its plots, and its tags."""

    def __init__(self, source):
        super().__init__()
        self.source, self.text = source, ""
        self.plot_texts, self.tags = [], []
        self.feed(source)
        self.findings = self.text.partition("Findings")[2].strip()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        if self.lasttag == "text":
            self.plot_texts.append(data)
        elif self.lasttag != "style":
            self.text += data


def simulate_data(n_persons):
    q = pd.DataFrame(REQUIRED, pd.Index(ITEMS, name="item"), ATTRIBUTES).reset_index()
    noise = [0.48 if item == "weak" else 0.1 for item in ITEMS]
    data, _ = cdm.simulate(q, n_persons, guess=noise, slip=noise, random_seed=1)
    return cdm.Assessment.from_scores(data.scores, data.q, [f"pupil-{row}" for row in range(n_persons)])


def sample_briefly(model):
    with warnings.catch_warnings(action="ignore", category=cdm.ConvergenceWarning):
        return model.sample(30, tune=30, chains=2, cores=1, random_seed=7)


@pytest.fixture(scope="session")
def data():
    return simulate_data(400)


@pytest.fixture(scope="session")
def larger_data():
    return simulate_data(8000)


@pytest.fixture(scope="session")
def posterior(data):
    return cdm.DINA(data).sample(cores=1, random_seed=123)


@pytest.fixture(scope="session")
def growth_fit(data):
    """Half of the persons' responses serve as the other half's second occasion."""
    responses = pd.DataFrame(data.scores, columns=ITEMS)
    responses = responses.assign(id=np.tile(range(200), 2), time=np.repeat([1, 2], 200))
    return sample_briefly(cdm.DINA(cdm.Assessment(responses, data.q, occasion="time")))


@pytest.fixture(scope="session")
def mode(data):
    return cdm.GDINA(data).find_mode(cores=1, random_seed=1)


@pytest.fixture(scope="session")
def partial(data):
    """A partial-mastery posterior that has not converged."""
    return sample_briefly(cdm.CAPDINA(data))


@pytest.fixture(scope="session")
def averaged(data):
    """A few prior draws as a posterior that averages over rules. They need no sampler to be compiled."""
    model, rng = cdm.GDINA(data, rules=["gdina", "dina", "dino"]), np.random.default_rng(1)
    draws = [model.spec.draw_prior(rng) for _ in range(60)]
    records = {name: np.array(np.split(np.array([draw[name] for draw in draws]), 2)) for name in draws[0]}
    return cdm.Posterior(Draws.from_records(model, records, seed=0, sampler="gibbs", tune=0))


@pytest.fixture(scope="session")
def selection(mode):
    return cdm.select_rules(mode, ["lr", "two-step-lr"], cores=1)


@pytest.fixture(scope="session")
def large():
    """150 items and 12 attributes, with long names."""
    rng = np.random.default_rng(1)
    required = np.tile(np.eye(12, dtype=int), (13, 1))[:150] | (rng.random((150, 12)) < 0.05)
    names = [f"Attribute {number}, with a name as long as a sentence" for number in range(12)]
    items = pd.Index([f"An_item_with_a_long_unbroken_name_{number}" for number in range(150)], name="item")
    data, _ = cdm.simulate(pd.DataFrame(required, items, names).reset_index(), 80, random_seed=1)
    return sample_briefly(cdm.DINA(data))


@pytest.fixture
def render_page(tmp_path):
    def render(subject, writer=cdm.report, **options):
        if writer is cdm.report:
            options.setdefault("checks", False)
        writer(subject, tmp_path / "page.html", **options)
        return Page((tmp_path / "page.html").read_text(encoding="utf-8"))

    return render
