import pytest

from editrules.errors import InputError

A, B = '{"id": "007", "x": 1.234, "y": 12345678901234567890.12345}', '{"id": 8, "x": 5, "y": null}'


@pytest.mark.parametrize("text", [f"[{A},\n{B}]", f"{A}\n{B}\n", f'{{"year": 2024, "data": [{A}, {B}]}}'])
def test_records_keep_all_digits(read_text, text):
    table = read_text(text, name="upload")
    assert table.ids.to_list() == ["007", "8"]
    assert table.get_numbers("x").to_text().to_list() == ["1.234", "5"]
    assert table.get_numbers("y").to_text().to_list() == ["12345678901234567890.12345", None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"x": 1},\n{"x": oops}]', "line 2, column 7"),
        ('// note\n[{"x": 1}]', "line 1, column 1"),
        ('[{"x": 1, "x": 2}]', "'x' twice"),
        ('[{"x": 1}, 2]', "Record 2 is not an object"),
        ('{"x": [1, 2]}', "one list of records"),
        ('[{"x": 1e99999999999999999999}]', "exponent"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ("[]", "no records"),
    ],
)
def test_invalid_json_is_rejected(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text, name="data.json")
