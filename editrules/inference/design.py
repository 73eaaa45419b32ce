"""The sample design, and the sampling variance of a weighted total under it.

Every estimator is linearised to a weighted total. Its variance is that between primary sampling units (PSUs) within
strata: the ultimate-cluster estimator.
"""

from functools import cached_property

import numpy as np
import polars as pl

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.errors import InputError
from editrules.inference.columns import Columns, reject_invalid_cells
from editrules.inference.options import EstimateOptions

NO_DOMAIN = -1  # the domain index of a record that belongs to no domain


class SampleDesign:
    """A stratified cluster sample.

    Parameters
    ----------
    data : Columns
        The data set that holds the design's columns.
    record_count : int
    options : EstimateOptions
        `weight`, `strata`, `cluster`, `population`, `census` and `single_unit` are used.

    Attributes
    ----------
    weights, record_psu : ndarray of shape (record_count,)
        Each record's sampling weight and PSU index.
    psu_stratum : ndarray of shape (psu_count,)
    psu_counts, sampling_fractions, variance_factors : ndarray of shape (stratum_count,)
        n_h, f_h and (1 - f_h) n_h / (n_h - 1). For a stratum with one PSU, the last is 1 - f_h.
    uses_grand_mean : ndarray of shape (stratum_count,)
        True for a stratum with one PSU, if `single_unit` is "adjust".
    is_specified : bool
        Whether the user gave any design option.
    """

    def __init__(self, data: Columns, record_count: int, options: EstimateOptions) -> None:
        self.has_finite_population = options.census or options.population is not None
        self.is_specified = bool(options.weight or options.strata or options.cluster or self.has_finite_population)
        if options.census and options.population is not None:
            raise InputError("Give either the option 'census' or 'population'.")
        strata = _index_groups(data, options.strata, record_count)
        self.record_psu = np.arange(record_count)
        if options.cluster:
            self.record_psu = _index_groups(data, [*options.strata, options.cluster], record_count)
        self.psu_stratum = np.zeros(self.record_psu.max() + 1, np.intp)
        self.psu_stratum[self.record_psu] = strata
        self.psu_counts = np.bincount(self.psu_stratum)
        fractions = self._compute_sampling_fractions(data, strata, options)
        self.weights = 1 / fractions[strata] if options.population is not None else np.ones(record_count)
        if options.weight:
            self.weights = data.get_numbers(options.weight)
            reason = "is a weight that is missing or negative."
            reject_invalid_cells(~(self.weights >= 0), data, options.weight, reason)
        is_singleton = (self.psu_counts == 1) & (fractions < 1)
        if is_singleton.any() and options.single_unit == "refuse":
            record_index = int(is_singleton[strata].argmax())
            location = data.format_location(record_index, options.strata[0]) if options.strata else "row 1"
            raise InputError(
                f"The stratum at {location} has one sampled unit, so its variance cannot be estimated. "
                "Merge it with another, or set the option 'single_unit' to 'certainty' or 'adjust'."
            )
        self.variance_factors = (1 - fractions) * self.psu_counts / np.maximum(self.psu_counts - 1, 1)
        self.sampling_fractions = fractions
        self.uses_grand_mean = is_singleton & (options.single_unit == "adjust")

    def _compute_sampling_fractions(self, data: Columns, strata: IntArray, options: EstimateOptions) -> FloatArray:
        if options.population is None:
            return np.full(len(self.psu_counts), float(options.census))
        population = _parse_population(options.population, data)
        if isinstance(population, float):
            if len(self.psu_counts) > 1:
                raise InputError("Option 'population': with strata, name a column that holds each stratum's size.")
            if not population >= self.psu_counts[0]:
                raise InputError(
                    f"Option 'population' ({population:g}) is smaller than the sample ({self.psu_counts[0]})."
                )
            return self.psu_counts / population
        sizes = data.get_numbers(population)
        is_too_small = ~(sizes >= self.psu_counts[strata])
        reject_invalid_cells(is_too_small, data, population, "is missing, or less than its stratum's sample.")
        stratum_sizes = sizes[np.unique(strata, return_index=True)[1]]
        reject_invalid_cells(sizes != stratum_sizes[strata], data, population, "differs from others in its stratum.")
        return self.psu_counts / stratum_sizes


def _parse_population(population: float | str, data: Columns) -> float | str:
    """Return a number or a column name. The command line passes both as text."""
    if isinstance(population, str) and not population.replace(".", "", 1).isdecimal():
        return data.require_column(population)
    return float(population)


def _index_groups(data: Columns, columns: list[str], record_count: int) -> IntArray:
    """Return, for each record, the index of its combination of labels in `columns`."""
    groups = np.zeros(record_count, np.intp)
    for column in columns:
        labels = data.get_labels(column)
        reject_invalid_cells(labels.is_null().to_numpy(), data, column, "is missing, but is part of the design.")
        groups = np.unique(groups * (record_count + 1) + labels.rank("dense").cast(pl.Int64), return_inverse=True)[1]
    return groups


class DomainPartition:
    """The sample partitioned into domains. A record outside a domain stays in that domain's design, with value zero.

    Parameters
    ----------
    design : SampleDesign
    record_domains : ndarray of shape (record_count,)
        Each record's domain index, or `NO_DOMAIN`.
    domain_count : int

    Attributes
    ----------
    rows : ndarray
        Indices of the records that have a domain and a positive weight. `domains`, `weights` and the `values` passed
        to the methods have one element for each.
    record_counts : ndarray of shape (domain_count,)
    """

    def __init__(self, design: SampleDesign, record_domains: IntArray, domain_count: int) -> None:
        self.design = design
        self.domain_count = domain_count
        self._record_domains = record_domains
        self.rows = np.flatnonzero((record_domains != NO_DOMAIN) & (design.weights > 0))
        self.domains = record_domains[self.rows]
        self.weights = design.weights[self.rows]
        self.record_counts = np.bincount(self.domains, minlength=domain_count)
        # A cell is a non-empty (PSU, domain) pair, and a block a non-empty (stratum, domain) pair.
        cell_keys = design.record_psu[self.rows] * domain_count + self.domains
        cells, self._row_cell = np.unique(cell_keys, return_inverse=True)
        block_keys = design.psu_stratum[cells // domain_count] * domain_count + cells % domain_count
        blocks, self._cell_block = np.unique(block_keys, return_inverse=True)
        self._block_stratum, self._block_domain = np.divmod(blocks, domain_count)
        self._block_cell_counts = np.bincount(self._cell_block)

    def exclude_records(self, is_excluded: BoolArray) -> DomainPartition:
        """Return the partition in which the records marked in `is_excluded` have no domain."""
        if not is_excluded[self.rows].any():
            return self
        return DomainPartition(self.design, np.where(is_excluded, NO_DOMAIN, self._record_domains), self.domain_count)

    def compute_total(self, values: FloatArray) -> FloatArray:
        """Return the Horvitz-Thompson total, sum(w_i y_i), of each domain."""
        return self._sum_by_domain(self.domains, self.weights * values)

    def compute_variance(self, values: FloatArray) -> FloatArray:
        """Return the sampling variance of `compute_total(values)`.

        With t_hj the weighted total of PSU j of stratum h within the domain, and m_h their mean over all n_h PSUs::

            V = sum_h (1 - f_h) n_h / (n_h - 1) sum_j (t_hj - m_h)**2

        V is unbiased for a stratified simple random sample of fully enumerated PSUs. A PSU with no record in the
        domain has t_hj = 0, and adds m_h**2. With `single_unit` "adjust", m_h of a stratum with one PSU is the mean
        over the PSUs of all strata that have records in the domain, as in R's survey 4.5.
        """
        design, strata = self.design, self._block_stratum
        psu_totals = np.bincount(self._row_cell, self.weights * values)
        means = np.bincount(self._cell_block, psu_totals) / design.psu_counts[strata]
        if design.uses_grand_mean.any():
            psu_counts = self._sum_by_domain(self._block_domain, design.psu_counts[strata].astype(float))
            grand_means = self.compute_total(values)[self._block_domain] / psu_counts[self._block_domain]
            means = np.where(design.uses_grand_mean[strata], grand_means, means)
        squares = np.bincount(self._cell_block, (psu_totals - means[self._cell_block]) ** 2)
        squares = squares + (design.psu_counts[strata] - self._block_cell_counts) * means**2
        return self._sum_by_domain(self._block_domain, design.variance_factors[strata] * squares)

    @cached_property
    def df(self) -> FloatArray:
        """Each domain's degrees of freedom: its PSUs minus its strata, or infinity if it was fully enumerated."""
        df = self._sum_by_domain(self._block_domain, self._block_cell_counts.astype(float) - 1)
        factor_sums = self._sum_by_domain(self._block_domain, self.design.variance_factors[self._block_stratum])
        return np.where((factor_sums == 0) & self.design.has_finite_population, np.inf, df)

    @cached_property
    def inverse_effective_sizes(self) -> FloatArray:
        """For each domain, sum((1 - f_i) w_i**2) / sum(w_i)**2: the inverse of Kish's effective sample size.

        A proportion p of independent records has p (1 - p) times this variance. It is NaN for an empty domain.
        """
        design = self.design
        fractions = design.sampling_fractions[design.psu_stratum[design.record_psu[self.rows]]]
        with np.errstate(invalid="ignore"):
            return self.compute_total((1 - fractions) * self.weights) / self.compute_total(np.ones(len(self.rows))) ** 2

    @cached_property
    def members(self) -> list[IntArray]:
        """For each domain, the indices into `rows` of its records."""
        return np.split(np.argsort(self.domains, kind="stable"), self.record_counts.cumsum()[:-1])

    def _sum_by_domain(self, domains: IntArray, values: FloatArray) -> FloatArray:
        return np.bincount(domains, values, self.domain_count).astype(float)
