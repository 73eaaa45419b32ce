"""Progress output: a bar on a terminal, and otherwise one line for each stage."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STAGE_LABELS = {"compiling": "compiling the sampler (once only)", "starting": "loading the sampler"}


@contextmanager
def open_progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yield a `progress(stage, fraction)` function that draws on standard error."""
    if not sys.stderr.isatty():
        yield _create_stage_printer()
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda stage, fraction: bar.update(task, description=STAGE_LABELS.get(stage, stage), completed=fraction)


def _create_stage_printer() -> Callable[[str, float], None]:
    seen: set[str] = set()

    def report_stage(stage: str, fraction: float) -> None:
        if stage not in seen:
            seen.add(stage)
            print(STAGE_LABELS.get(stage, stage), file=sys.stderr)

    return report_stage
