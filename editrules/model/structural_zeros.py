"""Exact handling of structural zeros, however few combinations they leave.

Within a component, a block's fields are independent, truncated to the allowed combinations. Augmenting the data with
the counts of rejected combinations makes the update conjugate (Manrique-Vallier and Reiter, 2014).
"""

from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.kernels.structures.layout import Layout
from editrules.model.distributions import MIN_WEIGHT

_AUGMENTATION_STEPS = 6  # each step moves less as the forbidden probability grows
_MAX_POISSON_MEAN = 1e15


class StructuralZeroBlock(NamedTuple):
    """The equivalence classes of the block's fields are indexed consecutively. Each matrix has a column for each."""

    category_indices: IntArray  # into the categories of all fields
    classes: IntArray  # of each of those categories
    same_field: FloatArray  # 1 where two classes belong to the same field
    allowed: FloatArray  # an indicator row for each allowed combination
    forbidden: FloatArray  # an indicator row for each shortest prefix that no allowed combination has


def _build_indicators(combinations: list[tuple[int, ...]], class_offsets: IntArray) -> FloatArray:
    matrix = np.zeros((len(combinations), class_offsets[-1]))
    for row, classes in zip(matrix, combinations, strict=True):
        row[class_offsets[: len(classes)] + classes] = 1
    return matrix


def find_structural_zeros(layout: Layout) -> list[StructuralZeroBlock]:
    """Return the disjoint blocks of `layout`, whose structural zeros are built into the mixture."""
    blocks = []
    disjoint_blocks = layout.blocks[layout.blocks["combination_offset"] >= 0]
    for start, stop, field_count, combination_count, _ in disjoint_blocks.tolist():
        spans = layout.fields[["offset", "category_count"]][layout.adjacency[start:stop]].tolist()
        categories = [np.arange(offset, offset + count) for offset, count in spans]
        classes = [layout.category_classes[indices] for indices in categories]
        class_counts = [field_classes.max() + 1 for field_classes in classes]
        class_offsets = np.cumsum([0, *class_counts])
        table = layout.adjacency[stop : stop + field_count * combination_count].reshape(combination_count, field_count)
        allowed = [tuple(combination) for combination in table.tolist()]
        prefixes = {combination[:length] for combination in allowed for length in range(field_count + 1)}
        extensions = {
            (*prefix, next_class)
            for prefix in prefixes
            if len(prefix) < field_count
            for next_class in range(class_counts[len(prefix)])
        }
        class_fields = np.repeat(np.arange(field_count), class_counts)
        block = StructuralZeroBlock(
            category_indices=np.concatenate(categories),
            classes=np.concatenate([indices + offset for indices, offset in zip(classes, class_offsets, strict=False)]),
            same_field=1.0 * (class_fields[:, None] == class_fields),
            allowed=_build_indicators(allowed, class_offsets),
            forbidden=_build_indicators(sorted(extensions - prefixes), class_offsets),
        )
        blocks.append(block)
    return blocks


def _sum_by_class(block: StructuralZeroBlock, values: FloatArray) -> FloatArray:
    return np.asarray(values[:, block.category_indices] @ (block.classes[:, None] == np.arange(len(block.same_field))))


def compute_combination_probabilities(block: StructuralZeroBlock, category_probability: FloatArray) -> FloatArray:
    """Return the untruncated probability of each allowed combination of `block`, with a row for each component."""
    return np.exp(np.log(_sum_by_class(block, category_probability)) @ block.allowed.T) + 1e-300


def sample_truncated_category_probabilities(
    rng: np.random.Generator,
    block: StructuralZeroBlock,
    probability: FloatArray,
    previous: FloatArray,
    counts: FloatArray,
    record_counts: FloatArray,
) -> None:
    """Update the class probabilities of one block under the truncated likelihood, by data augmentation.

    For a component with n records, allowed probability A and probability q_f of forbidden prefix f, each step draws::

        g ~ Gamma(n),    rejected_f ~ Poisson(g q_f / A),    class probabilities ~ Dirichlet(counts + rejected)

    The first two give the negative multinomial counts of the rejections that precede n acceptances. Probabilities
    within a class are independent of the truncation, and are kept.

    Parameters
    ----------
    rng : Generator
    block : StructuralZeroBlock
    probability : ndarray of shape (component_count, category_count)
        A draw from Dirichlet(`counts`). Updated in place.
    previous : ndarray of shape (previous_component_count, category_count)
        The chain's current state. New components start from `probability`.
    counts : ndarray of shape (component_count, category_count)
        Observed counts plus pseudocounts.
    record_counts : ndarray of shape (component_count,)
    """
    if not len(block.forbidden):
        return
    untruncated, class_counts = _sum_by_class(block, probability), _sum_by_class(block, counts)
    class_probability = np.concatenate([_sum_by_class(block, previous), untruncated[len(previous) :]])
    for _ in range(_AUGMENTATION_STEPS):
        log_probability = np.log(class_probability)
        allowed_probability = np.exp(log_probability @ block.allowed.T).sum(1) + 1e-200
        intensity = rng.standard_gamma(record_counts) / allowed_probability
        expected_rejections = intensity[:, None] * np.exp(log_probability @ block.forbidden.T)
        rejections = rng.poisson(np.minimum(expected_rejections, _MAX_POISSON_MEAN))
        gammas = rng.standard_gamma(class_counts + rejections @ block.forbidden) + MIN_WEIGHT
        class_probability = gammas / (gammas @ block.same_field)
    probability[:, block.category_indices] *= (class_probability / untruncated)[:, block.classes]
