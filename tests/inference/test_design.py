from itertools import combinations, product
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from editrules import InputError
from editrules.inference import estimators
from editrules.inference.design import DomainPartition, SampleDesign
from editrules.inference.options import EstimateOptions


def build_partition(frame, domain=None, **options):
    data = SimpleNamespace(
        require_column=str,
        get_numbers=lambda name: frame[name].cast(float).to_numpy(),
        get_labels=lambda name: frame[name].cast(str),
        format_location=lambda record, name: f"record {record + 1}",
    )
    domain = frame[domain].to_numpy() if domain else np.zeros(len(frame), int)
    return DomainPartition(SampleDesign(data, len(frame), EstimateOptions(**options)), domain, 2)


def test_variance_is_unbiased_over_all_samples():
    rng, row = np.random.default_rng(1), np.arange(24)
    population = pl.DataFrame(
        {"h": row // 12, "c": row // 3 % 4, "d": rng.integers(2, size=24), "y": rng.lognormal(size=24), "n": 4}
    )
    results = []
    for first, second in product(combinations(range(4), 2), combinations(range(4), 3)):
        sample = population.filter(pl.when(h=0).then(pl.col("c").is_in(first)).otherwise(pl.col("c").is_in(second)))
        partition = build_partition(sample, "d", strata=["h"], cluster="c", population="n")
        results.append(estimators.estimate_total(partition, sample["y"].to_numpy()))
    estimates, variances, _ = np.stack(results, 1)
    assert estimates.mean(0) == pytest.approx(np.bincount(population["d"], population["y"]))
    assert variances.mean(0) == pytest.approx(estimates.var(0))


def test_mean_and_median_of_simple_random_sample():
    values = np.random.default_rng(1).normal(size=20_000)
    partition = build_partition(pl.DataFrame({"y": values}))
    assert estimators.estimate_mean(partition, values).variance[0] == pytest.approx(values.var(ddof=1) / len(values))
    [median] = estimators.estimate_quantiles(partition, values, [0.5])
    assert median.estimate[0] == np.quantile(values, 0.5, method="inverted_cdf")
    assert median.variance[0] ** 0.5 == pytest.approx((np.pi / 2 / len(values)) ** 0.5, rel=0.2)
    assert np.isnan(median.estimate[1])


@pytest.mark.parametrize(("single_unit", "variance"), [("certainty", 4), ("adjust", 4 + (5 - 3) ** 2)])
def test_single_unit_stratum(single_unit, variance):
    frame = pl.DataFrame({"h": [1, 1, 2], "y": [1.0, 3, 5]})
    with pytest.raises(InputError, match="record 3 has one sampled unit"):
        build_partition(frame, strata=["h"])
    assert (
        build_partition(frame, strata=["h"], single_unit=single_unit).compute_variance(frame["y"].to_numpy())[0]
        == variance
    )
