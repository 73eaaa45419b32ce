import pytest

from editrules import InputError
from workers.review.record_state import parse_typed_value
from workers.review.result_index import Column

NUMERIC_COLUMN = Column(name="wages", numeric=True, field=True, decimals=1, missing=["-9", "unknown"])
CATEGORICAL_COLUMN = Column(name="kind", numeric=False, field=True, codes=["01", "02"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1 200", "1200"), ("12\u202f000.50", "12000.5"), ("\u22123", "-3"), ("+.5", "0.5"), ("-0", "0"), ("007", "7")],
)
def test_typed_number_is_normalized(text, expected):
    assert parse_typed_value(NUMERIC_COLUMN, text) == expected


@pytest.mark.parametrize("text", ["", "1,200", "1e3", "nan", "1.25", "-9.0", "9" * 15, "\u0663"])
def test_ambiguous_typed_number_is_rejected(text):
    with pytest.raises(InputError, match="wages"):
        parse_typed_value(NUMERIC_COLUMN, text)


def test_unknown_category_is_rejected():
    assert parse_typed_value(CATEGORICAL_COLUMN, "01") == "01"
    with pytest.raises(InputError, match="codes"):
        parse_typed_value(CATEGORICAL_COLUMN, "1")
