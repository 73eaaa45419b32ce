"""The hierarchical prior of the components' category probabilities.

    psi_kq ~ Dirichlet(gamma_q m_q)

m_q is the margin of field q, and gamma_q is sampled. A field that is unrelated to the components gets a large gamma_q,
so it has nearly the same distribution in all of them and hardly affects the clustering. A field that the components
separate gets a small one.
"""

import numpy as np
from scipy.special import gammaln

from editrules.array_types import FloatArray
from editrules.kernels.structures.layout import Layout

_CONCENTRATIONS = 2.0 ** np.arange(-2, 11)  # the support of gamma_q, on which its prior is uniform
_SMOOTHING_FRACTION = 0.02  # of the fixed pseudocounts


def draw_category_pseudocounts(
    rng: np.random.Generator, counts: FloatArray, default: FloatArray, layout: Layout
) -> FloatArray:
    """Return gamma_q m_q for all categories, with gamma_q drawn from its Dirichlet-multinomial posterior.

    A field in a block of structural zeros keeps its `default`, because its margin is not that of psi.

    Parameters
    ----------
    rng : Generator
    counts : ndarray of shape (component_count, category_count)
    default : ndarray of shape (category_count,)
        The fixed pseudocounts, which also smooth the margins. They are 0 for an invalid category.
    layout : Layout
    """
    fields = layout.fields[layout.categorical_fields]
    if fields["in_block"].all():
        return default
    field_of = np.repeat(np.arange(len(fields)), fields["category_count"])
    counts = counts[counts.any(1)] * (default > 0)
    margins = counts.sum(0) + default
    margins /= np.add.reduceat(margins, fields["offset"])[field_of] + 1e-300
    # Many components have the same count of a category, so each distinct pair is evaluated once.
    categories, record_counts = np.nonzero(counts)[1], counts[counts > 0].astype(np.int64)
    pairs, repeats = np.unique(record_counts * len(default) + categories, return_counts=True)
    record_counts, categories = np.divmod(pairs, len(default))
    totals = np.add.reduceat(counts, fields["offset"], 1)
    log_likelihoods = []
    for concentration in _CONCENTRATIONS:
        pseudocounts = concentration * margins + 1e-300
        terms = repeats * (gammaln(pseudocounts[categories] + record_counts) - gammaln(pseudocounts)[categories])
        normalizers = (gammaln(concentration) - gammaln(concentration + totals)).sum(0)
        log_likelihoods.append(np.bincount(field_of[categories], terms, len(fields)) + normalizers)
    drawn = _CONCENTRATIONS[np.argmax(log_likelihoods + rng.gumbel(size=np.shape(log_likelihoods)), 0)]
    return np.where(fields["in_block"][field_of], default, drawn[field_of] * margins)


def smooth_category_probabilities(
    probability: FloatArray, counts: FloatArray, default: FloatArray, layout: Layout
) -> FloatArray:
    """Return `probability`, a draw from Dirichlet(`counts`), with a small fraction of `default` added to its mass.

    Under a small gamma_q, a category that a component has not seen gets a probability that underflows. A record
    outside the fit's sample would then have its rare but valid category replaced.
    """
    fields = layout.fields[layout.categorical_fields]
    if fields["in_block"].all():
        return probability
    field_of = np.repeat(np.arange(len(fields)), fields["category_count"])
    mass = probability * np.add.reduceat(counts, fields["offset"], 1)[:, field_of] + _SMOOTHING_FRACTION * default
    smoothed = mass / np.add.reduceat(mass, fields["offset"], 1)[:, field_of]
    return np.ascontiguousarray(np.where(fields["in_block"][field_of], probability, smoothed))
