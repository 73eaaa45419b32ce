"""The processor time of one Gibbs iteration of the fit, on one thread, and the acceptance rate of each move.

uv run python -m benchmarks.sweep DATA RULES [--components 30]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from editrules.inputs.prepare import prepare_batch
from editrules.kernels.structures.move_counts import Move
from editrules.kernels.structures.workspace import create_workspace
from editrules.model.mixture_updates import draw_mixture
from editrules.options import Options
from editrules.sampler.chain_initialization import initialize_chain
from editrules.sampler.chains import initialize_fit
from editrules.sampler.gibbs import run_gibbs_iteration
from editrules.sampler.kernel_calls import create_empty_outputs, sweep_records
from editrules.sampler.record_initialization import RecordInitializer
from editrules.sampler.settings import SamplerSettings

BURN_IN_ITERATIONS, TIMED_ITERATIONS, COUNTED_SWEEPS = 60, 100, 10


def print_move_counts(layout, draw, states, rows):
    workspace = create_workspace(layout)
    states.status["sweep_count"] = COUNTED_SWEEPS
    sweep_records(layout, draw, workspace, states, rows, 1, create_empty_outputs(layout))
    print(f"\n{f'Move, in {COUNTED_SWEEPS} sweeps':<26}{'Attempts':>12}{'Accepted':>12}{'Rate':>8}")
    for move, (attempts, acceptances) in zip(Move, workspace.move_counts, strict=True):
        rate = f"{acceptances / attempts:.1%}" if attempts else "-"
        print(f"{move.name.lower().replace('_', ' '):<26}{attempts:>12,}{acceptances:>12,}{rate:>8}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("rules", type=Path)
    parser.add_argument("--components", type=int, default=30)
    args = parser.parse_args()

    batch = prepare_batch(args.data, args.rules, None, None, Options())
    settings, rng = SamplerSettings(1), np.random.default_rng(1)
    specification = batch.build_specification(batch.model_data)
    initial = initialize_fit(specification, RecordInitializer(specification), settings, lambda fraction: None)
    chain = initialize_chain(specification, initial.chain, rng)
    rows = np.flatnonzero(~initial.states.status["is_infeasible"])
    mixture, chain.hyperparameters = draw_mixture(
        rng,
        chain.observed,
        chain.noise_counts,
        chain.draw.mixture.category_effect,
        chain.draw.mixture.category_probability[:0],
        chain.hyperparameters,
        specification.layout,
        specification.prior,
        args.components,
    )
    chain.draw, chain.states = chain.draw._replace(mixture=mixture), initial.states

    def measure_milliseconds(iteration_count, update_values):
        start_time = time.process_time()
        for _ in range(iteration_count):
            run_gibbs_iteration(
                specification, chain, rows, settings.max_rejected_per_record, update_values, args.components
            )
        return 1000 * (time.process_time() - start_time) / iteration_count

    measure_milliseconds(BURN_IN_ITERATIONS, True)
    earlier_states = chain.states.copy()
    print(f"{len(rows):,} records and {len(chain.draw.mixture.weight)} components")
    print(f"A whole sweep: {measure_milliseconds(TIMED_ITERATIONS, True):.1f} ms")
    print(f"Components and their parameters alone: {measure_milliseconds(TIMED_ITERATIONS, False):.1f} ms")
    # The mode jump needs reference states with different error patterns.
    states = chain.states.with_references(earlier_states, chain.states)
    print_move_counts(specification.layout, chain.draw, states, rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
