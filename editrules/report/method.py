"""The report's description of the method, in words that can go into a quality report."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from editrules.options import Options
from editrules.report.formatting import truncate_text
from editrules.report.markup import Content, render_definitions, render_element, render_note
from editrules.results.summary import MAX_RHAT, MAX_RHAT_OF_SUMS
from editrules.results.text_summary import format_count

Summary = Mapping[str, Any]
_INPUT_LABELS = {
    "data": "Data",
    "rules": "Rules",
    "previous": "Previous period",
    "cells": "Marked cells",
    "totals": "Known totals",
    "model": "Model",
}


def render_convergence(summary: Summary) -> Content:
    """Return a paragraph on the convergence diagnostics in `summary`."""
    diagnostics = summary["diagnostics"]
    conclusion = "The chains have converged." if diagnostics["converged"] else "The chains have not converged."
    statistics = (
        f" R-hat is {diagnostics['rhat']:.3f} for a typical cell, against a limit of {MAX_RHAT}. "
        f"Its median for sums over the batch is {diagnostics['median_rhat_of_sums']:.3f}, against {MAX_RHAT_OF_SUMS}. "
        f"A typical cell has {diagnostics['ess']:.0f} effective draws, from {diagnostics['chains']} chains."
    )
    if totals := diagnostics["totals"]:
        agreed_count = sum(total["converged"] for total in totals)
        statistics += f" The chains agree on {agreed_count} of {format_count(len(totals), 'total')}."
    return render_element("p", render_element("b", conclusion), statistics)


def _describe_rules(summary: Summary) -> str:
    soft_count = sum(rule["soft"] for rule in summary["rules"])
    if not (hard_count := len(summary["rules"]) - soft_count):
        return "There were no hard rules, so no reported value was checked."
    return (
        f"Each record was checked against {format_count(hard_count, 'hard rule')}"
        + f" and {format_count(soft_count, 'soft rule')}" * bool(soft_count)
        + ". Every record of the edited file and of each imputation passes every hard rule"
        + f", but for the {summary['records']['unresolved']:,} unresolved" * bool(summary["records"]["unresolved"])
        + ". Values that the rules determine were deduced exactly."
    )


def _describe_model(summary: Summary) -> str:
    diagnostics = summary["diagnostics"]
    field_types = {field["type"] for field in summary["fields"]}
    distributions = {
        "numeric": "the log sizes of amounts are multivariate normal",
        "categorical": "codes are multinomial",
    }
    descriptions = [text for field_type, text in distributions.items() if field_type in field_types]
    components = format_count(diagnostics["components"], "component")
    text = (
        "True values are modelled by a Dirichlet-process mixture, restricted to the records that the rules allow. "
        f"Within each of its components, {' and '.join(descriptions)}. "
        f"It was fitted by Markov chain Monte Carlo, with {components} in use, "
    )
    if "groups" in summary:
        text = (
            "True values are modelled group by group, restricted to the groups that the rules allow. Each value "
            "depends, through classification and regression trees, on the record's earlier fields, the reference "
            "member and the previous member. The model was fitted by Markov chain Monte Carlo, "
        )
    records = format_count(diagnostics["fitted_on"], "record")
    if summary["input_hashes"].get("model"):
        text += f"on {records} of an earlier batch. It was stored, and learnt nothing from this one."
    elif diagnostics["fitted_on"] < summary["records"]["total"]:
        text += f"on {records} of the batch, and applied to all."
    else:
        text += f"on the batch's {records}."
    if predictor_names := summary["predictors"]["used"]:
        columns = truncate_text(", ".join(predictor_names), 600)
        text += f" It also draws on these columns, which are taken as free of error: {columns}."
    return text


def _describe_error_localisation(summary: Summary) -> str:
    options = summary["options"]
    if options["method"] != "bayes":
        return (
            "Errors were located by minimum change (Fellegi and Holt): in each failing record, the set of fields of "
            "least weight that lets it pass was blanked, and then imputed from the model."
        )
    errors = (
        "A wrong value is taken to be anything in its field's range."
        if options["error_model"] == "uniform"
        else "The kinds of error, and how common each is, are learnt with the model."
    )
    passing = "kept their reported values" if options["passing"] == "keep" else "could be corrected too"
    return (
        "Errors were located by Bayesian editing, in which each field has its own rate of error. "
        f"{errors} A cell's probability of error is its posterior probability. Records that pass {passing}."
    )


def _iter_paragraphs(summary: Summary) -> Iterator[str]:
    yield _describe_rules(summary)
    yield _describe_model(summary)
    if any(not rule["soft"] for rule in summary["rules"]):
        yield _describe_error_localisation(summary)
    yield (
        f"The edited file has one draw for each {'group' if 'groups' in summary else 'record'}, chosen for the fewest "
        "expected misjudged cells and the least distance from the medians. Estimates and their "
        "standard errors should come from the imputations."
    )
    is_small_fit = summary["diagnostics"]["fitted_on"] < 100
    yield (
        "The method assumes that blanks are missing at random and that the rules are right. An error that breaks no "
        "rule is hard to tell from a true but unusual value."
        + " With so few records to learn from, the probabilities and imputations lean on the priors."
        * is_small_fit
    )


def _render_option_value(value: object) -> Content:
    return render_element(
        "code", truncate_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 400)
    )


def render_method(summary: Summary) -> Content:
    """Return the method section for `summary`: the description, the options, the version and the input hashes."""
    defaults = Options().model_dump(mode="json")
    options = summary["options"]
    explicit_options = [
        (name, _render_option_value(value)) for name, value in options.items() if value != defaults[name]
    ]
    default_options = [
        (name, _render_option_value(value)) for name, value in options.items() if value == defaults[name] and value
    ]
    hashes = ((name, summary["input_hashes"].get(key)) for key, name in _INPUT_LABELS.items())
    return [
        (render_element("p", text) for text in _iter_paragraphs(summary)),
        [render_element("h3", "Options that were set"), render_definitions(explicit_options, "pairs")]
        * bool(explicit_options),
        render_element("h3", "Options at their defaults"),
        render_definitions(default_options, "pairs"),
        render_element("h3", "To repeat the run"),
        render_note(
            "The same inputs, options and version give the same result on one kind of machine. Hashes are SHA-256."
        ),
        render_definitions(
            [
                ("Version", f"editrules {summary['version']}"),
                *((name, render_element("code", digest)) for name, digest in hashes if digest),
            ],
            "lines",
        ),
    ]
