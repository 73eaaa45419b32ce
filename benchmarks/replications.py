"""Shared by the simulation studies: a resumable results file, pooling, and Monte Carlo errors."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import editrules
from editrules.array_types import FloatArray
from editrules.inference.estimates_result import format_table
from editrules.inference.rubin_rules import pool_estimates
from editrules.sampler.warm_up import warm_up

PEERS = ("mice", "cart")

# Takes the reported table and a seed, and returns the stacked imputations.
Method = Callable[[pl.DataFrame, int], pl.DataFrame]


class Study(NamedTuple):
    simulate: Callable[[int], tuple[pl.DataFrame, pl.DataFrame]]  # a replication's true and reported tables
    analyse: Callable[[pl.DataFrame], tuple[FloatArray, FloatArray]]  # a complete table's estimates and variances
    methods: Mapping[str, Method]
    df: float


class Scores(NamedTuple):
    """Arrays of shape (replication_count, estimand_count); `seconds` has one entry for each replication."""

    replications: list[int]
    errors: FloatArray
    covered: FloatArray
    widths: FloatArray
    seconds: FloatArray  # CPU time

    def select_replications(self, replications: Iterable[int]) -> Scores:
        kept = np.isin(self.replications, list(replications))
        return Scores(np.array(self.replications)[kept].tolist(), *(part[kept] for part in self[1:]))


def build_parser(description: str | None, methods: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--results", type=Path, required=True, help="A file of JSON lines, to which results are added.")
    parser.add_argument("--replications", type=int, default=0, help="Run the missing ones up to this number.")
    parser.add_argument("--methods", nargs="+", choices=list(methods), default=list(methods))
    parser.add_argument("--options", type=json.loads, default={}, help="Further options of editrules.edit, as JSON.")
    return parser


def build_editrules_method(rules: str | None, imputations: int, options: dict[str, Any]) -> Method:
    def impute_table(table: pl.DataFrame, seed: int) -> pl.DataFrame:
        result = editrules.edit(table, rules, **{"imputations": imputations, "seed": seed} | options)
        if result.unresolved:
            raise RuntimeError(f"{result.unresolved} records are unresolved.")
        other_columns = table.drop(result.imputations.columns, strict=False)
        return pl.concat(
            imputation.hstack(other_columns) for imputation in result.imputations.partition_by("imputation")
        )

    return impute_table


def build_mice_method(method: str, imputations: int) -> Method:
    def impute_table(table: pl.DataFrame, seed: int) -> pl.DataFrame:
        with tempfile.TemporaryDirectory() as directory:
            input_path = Path(directory, "given.csv")
            output_path = Path(directory, "completed.csv")
            table.write_csv(input_path)
            run_rscript("mice.R", input_path, output_path, method, imputations, seed)
            return pl.read_csv(output_path, infer_schema_length=None)

    return impute_table


def run_rscript(script: str, *arguments: object) -> None:
    subprocess.run(["Rscript", Path(__file__).with_name(script), *map(str, arguments)], check=True)


def read_results(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the complete lines of `path`. An interrupted run may have left a partial one."""
    for line in path.read_text().splitlines() if path.exists() else ():
        if line.endswith("}"):
            yield json.loads(line)


def run_study(study: Study, args: argparse.Namespace) -> None:
    """Append the missing replications to `args.results`. The method 'complete data' analyses the true table."""
    if args.replications and set(args.methods) - set(PEERS):
        warm_up()  # Compiling is not part of a replication's time.
    completed = {(line["method"], line["replication"]) for line in read_results(args.results)}
    for replication in range(1, args.replications + 1):
        pending = [name for name in ("complete data", *args.methods) if (name, replication) not in completed]
        if not pending:
            continue
        truth, reported = study.simulate(replication)
        for name in pending:
            start_time = time.perf_counter()
            start_cpu_time = sum(os.times()[:4])
            stacked = study.methods[name](reported, replication) if name in study.methods else None
            times = {
                "seconds": time.perf_counter() - start_time,
                "processor_seconds": sum(os.times()[:4]) - start_cpu_time,
            }
            tables = [truth, truth] if stacked is None else stacked.partition_by("imputation")
            estimates, variances = np.array([study.analyse(table) for table in tables]).swapaxes(0, 1)
            pooled = pool_estimates(estimates, variances, study.df, 0.95)._asdict()
            results = {key: pooled[key].tolist() for key in ("estimate", "lower", "upper")}
            with args.results.open("a") as file:
                file.write("\n" + json.dumps({"method": name, "replication": replication} | times | results))
            if stacked is not None:
                print(f"{name} {replication}: {times['seconds']:.1f} s", flush=True)


def score_results(path: Path, truth: FloatArray) -> dict[str, Scores]:
    methods: dict[str, dict[int, dict[str, Any]]] = {}
    for line in read_results(path):
        methods.setdefault(line["method"], {})[line["replication"]] = line
    scores_by_method = {}
    for name, lines in methods.items():
        order = sorted(lines)
        estimate, lower, upper, seconds = (
            np.array([lines[replication][key] for replication in order])
            for key in ("estimate", "lower", "upper", "processor_seconds")
        )
        covered = ((lower <= truth) & (truth <= upper)).astype(float)
        scores_by_method[name] = Scores(order, estimate - truth, covered, upper - lower, seconds)
    return scores_by_method


def format_with_error(statistic: Callable[..., Any], *samples: FloatArray, digits: int = 3) -> str:
    """Return `statistic` of `samples` with its Monte Carlo error, by a paired bootstrap of the replications."""
    replication_count = len(samples[0])
    resamples = np.random.default_rng(1).integers(replication_count, size=(500, replication_count))
    error = np.std([statistic(*(sample[indices] for sample in samples)) for indices in resamples], ddof=1)
    return f"{statistic(*samples):.{digits}f}" + (f" ± {error:.{digits}f}" if replication_count > 1 else "")


def pair_scores(first: Scores, second: Scores) -> tuple[Scores, Scores]:
    return first.select_replications(second.replications), second.select_replications(first.replications)


def print_table(rows: list[dict[str, Any]]) -> None:
    if rows:
        print(f"\n{format_table(pl.DataFrame(rows))}")


def print_overview(scores_by_method: Mapping[str, Scores], groups: Mapping[str, slice]) -> None:
    print_table(
        [
            {
                "estimands": group,
                "method": name,
                "replications": len(scores.replications),
                "coverage %": format_with_error(np.mean, 100 * scores.covered[:, selection], digits=1),
                "min": round(100 * scores.covered[:, selection].mean(0).min()),
                "max": round(100 * scores.covered[:, selection].mean(0).max()),
                "mean squared error": format_with_error(np.mean, scores.errors[:, selection] ** 2, digits=6),
                "interval width": scores.widths[:, selection].mean(),
                "CPU s": round(float(np.median(scores.seconds)), 1),
            }
            for group, selection in groups.items()
            for name, scores in scores_by_method.items()
        ]
    )
