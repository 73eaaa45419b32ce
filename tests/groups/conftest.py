import pytest

import editrules
from editrules.simulation.census import example_census


@pytest.fixture(scope="package")
def census():
    return example_census(500, seed=3)


@pytest.fixture(scope="package")
def result(census):
    return editrules.edit(census.data, census.rules, household="household", effort=0.4)
