import pytest

from tests.review_client import ReviewClient

CODES = ("46.90", "47.10", "47.1", "01.10")
DATA = "id,profit,grade,activity,sector\n" + "".join(
    f"{number},{(number - 20) * 1000},{number % 12 + 1},{CODES[number % 4]},{('Retail', '')[number % 2]}\n"
    for number in reversed(range(48))
)
RULES = "profit <= 1000000\ngrade in [" + ", ".join(f'"{grade}"' for grade in range(1, 13)) + "]"


@pytest.fixture(scope="module")
def client(service):
    return ReviewClient(service, service.run_job(DATA, RULES).id)


@pytest.mark.parametrize(
    ("column", "test", "value", "expected"),
    [
        ("grade", "at-least", "10", [number for number in range(48) if number % 12 >= 9]),
        ("grade", "at-most", "2", [number for number in range(48) if number % 12 < 2]),
        ("activity", "contains", "46.90", range(0, 48, 4)),
        ("activity", "is", "47.10", range(1, 48, 4)),
        ("activity", "is", "01.10", range(3, 48, 4)),
        ("sector", "is", " RETAIL", range(0, 48, 2)),
        ("sector", "is", "", range(1, 48, 2)),
        ("profit", "is", "\u221219\u202f000.0", [1]),
        ("profit", "contains", "\u221219\u202f0", [1]),
        ("profit", "at-least", "26\u202f000", [46, 47]),
    ],
)
def test_condition_matches_values_as_displayed(client, column, test, value, expected):
    ids = client.search_ids(sort="id", where=[{"column": column, "test": test, "value": value}])
    assert ids == [str(number) for number in expected]


@pytest.mark.parametrize("value", ["nan", "1,000", "many"])
def test_numeric_field_rejects_other_text(client, value):
    assert client.post("search", where=[{"column": "profit", "test": "is", "value": value}]).status_code == 422


def test_numbered_codes_sort_as_numbers(client):
    assert client.search_ids(sort="value", sort_column="grade", descending=True, limit=4) == ["47", "35", "23", "11"]


def test_exact_id_is_first_match(client):
    assert client.search_ids(sort="record", id="4", limit=3) == ["4", "47", "46"]
