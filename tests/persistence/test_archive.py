import json
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
import pytest

import editrules
from editrules import InputError
from editrules.persistence.rule_serialization import serialize_rules
from tests.persistence.population import compute_true_wages, get_fitted_model, simulate_firms


def write_modified_model(directory, mutate, compression=ZIP_STORED):
    """Write a copy of the fitted model after `mutate(header, arrays)`, and return its path."""
    with ZipFile(BytesIO(get_fitted_model().to_bytes())) as archive:
        header = json.loads(archive.read("model.json"))
        arrays = {name[:-4]: np.load(archive.open(name)) for name in archive.namelist()[1:]}
    mutate(header, arrays)
    with ZipFile(directory / "model", "w", compression) as archive:
        archive.writestr("model.json", json.dumps(header))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    return directory / "model"


def get_first_condition(header):
    return header["rules"]["RuleSet"]["rules"][0]["Rule"]["clauses"][0][0]


def test_format_1_fixture_loads():
    late_batch = simulate_firms(10, 2, error_rate=1)
    result = editrules.edit(
        late_batch, model=Path(__file__).parents[1] / "fixtures/model-format-1.editrules", effort=0.4
    )
    assert result.edited["wages"].equals(compute_true_wages(late_batch))


def test_unmodified_copy_keeps_digest(tmp_path):
    assert (
        editrules.load_model(write_modified_model(tmp_path, lambda header, arrays: None)).digest
        == get_fitted_model().digest
    )


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (
            lambda header, arrays: header.update(format_version=3),
            "has format 3, and this version of editrules reads formats 1 to 2",
        ),
        (lambda header, arrays: arrays.pop("1/sign"), "'1/sign' cannot be read"),
        (lambda header, arrays: arrays.update({"0/mean": arrays["0/mean"][:, :-1]}), "'0/mean' has the wrong shape"),
        (
            lambda header, arrays: arrays.update({"0/mean": arrays["0/mean"].astype(object)}),
            "'0/mean' has the wrong shape or type",
        ),
        (lambda header, arrays: arrays["2/mean"].put(0, np.nan), "out of range"),
        (lambda header, arrays: arrays["2/weight"].put(0, -1), "out of range"),
        (lambda header, arrays: arrays["3/root"].fill(0), "singular|do not agree"),
        (lambda header, arrays: arrays["3/root"].__imul__(-1), "singular|do not agree"),
        (lambda header, arrays: arrays["0/kinds"].fill(0), "error model"),
        (lambda header, arrays: header["dims"].__setitem__(0, 99), "dimensions"),
        (lambda header, arrays: header["dims"].__setitem__(0, header["dims"][1]), "dimensions"),
        (lambda header, arrays: header["dims"].__setitem__(header["dims"].index(1), 4), "do not agree"),
        (lambda header, arrays: header.update(components=[10**6] * 4), "wrong content"),
        (lambda header, arrays: header["options"].update(chains=7), "do not agree"),
        (lambda header, arrays: header["fields"][1].update(name="social"), "do not agree"),
        (lambda header, arrays: header["predictors"].append(header["predictors"][0]), "wrong shape"),
        (
            lambda header, arrays: get_first_condition(header)["Equals"]["terms"][0].__setitem__(0, "form"),
            "do not agree",
        ),
        (
            lambda header, arrays: get_first_condition(header).update(Path=get_first_condition(header).pop("Equals")),
            "do not agree",
        ),
        (
            lambda header, arrays: get_first_condition(header)["Equals"].update(value={"Fraction": "1e999999999"}),
            "do not agree",
        ),
    ],
)
def test_corrupt_model_rejected(tmp_path, mutate, message):
    with pytest.raises(InputError, match=message):
        editrules.load_model(write_modified_model(tmp_path, mutate))


@pytest.mark.parametrize(
    ("old", "new"), [('"word": "log"', '"word": "unknown"'), ('"kind": "*"', '"kind": "zero_if_missing"')]
)
def test_corrupt_soft_formula_rejected(tmp_path, old, new):
    rules = serialize_rules(editrules.load_rules("soft extra: log(wages * 2) * wages * wages < 1"))["RuleSet"]["rules"]

    def write_model(rules):
        return write_modified_model(tmp_path, lambda header, arrays: header["rules"]["RuleSet"]["rules"].extend(rules))

    editrules.load_model(write_model(rules))
    with pytest.raises(InputError, match="do not agree"):
        editrules.load_model(write_model(json.loads(json.dumps(rules).replace(old, new))))


def test_non_model_file_rejected(tmp_path):
    with pytest.raises(InputError, match="compressed"):
        editrules.load_model(write_modified_model(tmp_path, lambda header, arrays: None, ZIP_DEFLATED))
    for content in b"", b"id,a\n1,2\n", get_fitted_model().to_bytes()[:5000]:
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(InputError, match="no zip file"):
            editrules.load_model(tmp_path / "other")
    with pytest.raises(InputError, match="cannot be read"):
        editrules.load_model(tmp_path / "absent")
