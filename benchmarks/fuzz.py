"""Coverage-guided mutation fuzzing of the rule readers, the regression formula parser and the model file reader.

    python -m benchmarks.fuzz [TARGET ...] [--seconds 60] [--seed 0] [--output-directory fuzz-findings]
    python -m benchmarks.fuzz TARGET --replay FILE

A finding is an exception other than InputError, or an input that exceeds the limit on processor time. The first input
of each kind is saved with its traceback, and the exit status is 1. If the interpreter itself crashes, the input is in
the file `current-input`.
"""

import argparse
import faulthandler
import io
import json
import random
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from zipfile import BadZipFile, ZipFile

import numpy as np
import polars as pl

import editrules
from benchmarks.fuzz_seeds import EXTREME_JSON_VALUES, FORMULAS, MODEL_RULES, RULE_FILES, TOKENS
from editrules.errors import InputError
from editrules.inference.formula import parse_factor, parse_formula
from editrules.rules.batch import bind_rules
from editrules.rules.load import load_upload
from editrules.tables.read import read_table

MAX_TEXT_BYTES = 50_000
MAX_CORPUS_SIZE = 1_000
DEFAULT_TIMEOUT = 6.0  # processor seconds; twice the time to read rules whose groups expand almost to MAX_TERMS
RECORDS = {"a": [1, None, -2.5], "b": [2, 0, None], "t": [3, 7, 1e15], "k": ["x", None, "y"], "n": [1, 2, 3]}


class SlowInputError(BaseException):
    """Not an Exception, so that the code under test cannot convert it to InputError."""


class Target(NamedTuple):
    seeds: list[bytes]
    mutate_input: Callable[[bytes, Sequence[bytes], random.Random], bytes]
    run_input: Callable[[bytes], None]


def mutate_text(content: bytes, corpus: Sequence[bytes], rng: random.Random) -> bytes:
    """Insert, replace, delete, repeat, nest or splice tokens. Repetition exposes superlinear running time."""
    tokens = split_tokens(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randint(0, len(tokens))
        end = start + rng.choice([1, 1, 2, 4, 12])
        match rng.choices(["insert", "replace", "delete", "repeat", "nest", "splice", "byte"], [6, 6, 4, 1, 1, 3, 1])[
            0
        ]:
            case "insert":
                tokens.insert(start, rng.choice(TOKENS).encode())
            case "replace":
                tokens[start : start + 1] = [rng.choice(TOKENS).encode()]
            case "delete":
                del tokens[start:end]
            case "repeat":
                tokens[start:end] *= rng.choice([2, 10, 100, 5_000])
            case "nest":
                depth, prefix = rng.choice([1, 1, 5, 15, 50]), rng.choice([b"(", b"abs(", b"!(", b"c(", b"all("])
                tokens[start:end] = [prefix * depth, *tokens[start:end], b")" * depth]
            case "splice":
                other = split_tokens(rng.choice(corpus))
                offset = rng.randint(0, len(other))
                tokens[start:start] = other[offset : offset + rng.randint(1, 30)]
            case "byte":
                tokens.insert(start, rng.randbytes(1))
        del tokens[MAX_TEXT_BYTES:]
    return b"".join(tokens)[:MAX_TEXT_BYTES]


def split_tokens(content: bytes) -> list[bytes]:
    return re.findall(rb"[\w.]+|%\w*%|[<>=!:]=|.", content, re.DOTALL)


def mutate_json(document: Any, rng: random.Random) -> None:
    """Replace, delete, duplicate or increment one value of `document`, in place."""
    containers, slots = [document], []
    for container in containers:
        if isinstance(container, dict | list):
            for key in list(container) if isinstance(container, dict) else range(len(container)):
                slots.append((container, key))
                containers.append(container[key])
    if not slots:
        return
    container, key = rng.choice(slots)
    similar = [other[index] for other, index in slots if type(other[index]) is type(container[key])]
    match rng.choice(["extreme", "extreme", "similar", "similar", "delete", "duplicate", "increment"]):
        case "delete":
            del container[key]
        case "duplicate" if isinstance(container, list):
            container[key:key] = [container[key]] * rng.choice([1, 1, 30])
        case "increment" if type(container[key]) is int:
            container[key] += rng.choice([-1, 1])
        case "similar":
            container[key] = json.loads(json.dumps(rng.choice(similar)))
        case _:
            container[key] = rng.choice(EXTREME_JSON_VALUES)


def mutate_typed_rules(content: bytes, corpus: Sequence[bytes], rng: random.Random) -> bytes:
    with suppress(ValueError, RecursionError):
        if rng.random() < 0.6:
            mutate_json(document := json.loads(content), rng)
            return json.dumps(document).encode()[:MAX_TEXT_BYTES]
    return mutate_text(content, corpus, rng)


def mutate_bytes(content: bytes, rng: random.Random) -> bytes:
    offset = rng.randint(0, len(content))
    floats = np.full(rng.choice([1, 50]), rng.choice([0, 1, -1, 199, -199, 1e-300, 1e9, np.nan]), rng.choice("fd"))
    offset, patch = rng.choice([(offset, rng.randbytes(rng.randint(1, 4))), (offset // 8 * 8, floats.tobytes())])
    return content[:offset] if rng.random() < 0.1 else content[:offset] + patch + content[offset + len(patch) :]


def mutate_model(content: bytes, _corpus: Sequence[bytes], rng: random.Random) -> bytes:
    """Mutate the header or an array and recompute the checksums, or else mutate the raw archive."""
    with suppress(BadZipFile, KeyError, ValueError, OSError, RuntimeError, EOFError):
        if rng.random() < 0.9:
            with ZipFile(io.BytesIO(content)) as archive:
                members = {name: archive.read(name) for name in archive.namelist()}
            if rng.random() < 0.75:
                header = json.loads(members["model.json"])
                mutate_json(rng.choice([header, header, header["options"], header["fields"], header["rules"]]), rng)
                members["model.json"] = json.dumps(header).encode()
            else:
                name = rng.choice(sorted(members))
                members[name] = mutate_bytes(members[name], rng)
            with ZipFile(output := io.BytesIO(), "w") as archive:
                for name, member in members.items():
                    archive.writestr(name, member)
            return output.getvalue()
    return mutate_bytes(content, rng)


def build_rules_target(name: str) -> Target:
    """Read the rules with and without the hint of a file name, and check records against them."""
    file_name, seeds = RULE_FILES[name]
    table = read_table(pl.DataFrame(RECORDS, strict=False))

    def run_input(content: bytes) -> None:
        batch = bind_rules(table, load_upload(content, file_name if len(content) % 2 else None))
        batch.check_hard_rules()
        batch.check_soft_rules()

    return Target([seed.encode() for seed in seeds], mutate_typed_rules if name == "json" else mutate_text, run_input)


def build_formula_target() -> Target:
    def resolve_column(name: str) -> str:
        if not re.fullmatch(r"[a-z]\w*( \w+)?", name):
            raise InputError("The data have no such column.")
        return name

    def run_input(content: bytes) -> None:
        text = content.decode(errors="replace")
        with suppress(InputError):
            parse_factor(text, resolve_column)
        parse_formula(text, resolve_column)

    return Target([formula.encode() for formula in FORMULAS], mutate_text, run_input)


def build_model_target() -> Target:
    """Load the file, and score a record with any model that loads."""
    rng = np.random.default_rng(0)
    first, second = rng.integers(1, 500, (2, 200))
    columns = {"a": first, "b": second, "t": first + second, "k": rng.choice(["x", "y"], 200), "n": first // 100}
    model = editrules.fit(pl.DataFrame(columns | {"size": 3 * first + second}), MODEL_RULES, seed=0, threads=1)

    def run_input(content: bytes) -> None:
        with tempfile.NamedTemporaryFile() as file:
            file.write(content)
            file.flush()
            loaded = editrules.load_model(file.name)
        str(loaded)
        loaded.score({"a": 5, "b": None, "t": 4000, "k": "x", "n": 9, "size": 20})

    run_input(content := model.to_bytes())  # compiles the kernels before any input is timed
    return Target([content], mutate_model, run_input)


TARGET_BUILDERS: dict[str, Callable[[], Target]] = {name: partial(build_rules_target, name) for name in RULE_FILES}
TARGET_BUILDERS |= {"formula": build_formula_target, "model": build_model_target}


def start_coverage() -> set[tuple[str, int]]:
    """Return a set that collects the executed lines of editrules. Each line reports once, so the overhead is small."""
    lines: set[tuple[str, int]] = set()
    package_directory, monitoring = str(Path(editrules.__file__).parent), sys.monitoring

    def record_line(code: Any, line: int) -> object:
        if code.co_filename.startswith(package_directory):
            lines.add((code.co_filename, line))
        return monitoring.DISABLE

    monitoring.free_tool_id(monitoring.COVERAGE_ID)
    monitoring.use_tool_id(monitoring.COVERAGE_ID, "fuzz")
    monitoring.register_callback(monitoring.COVERAGE_ID, monitoring.events.LINE, record_line)
    monitoring.set_events(monitoring.COVERAGE_ID, monitoring.events.LINE)
    monitoring.restart_events()
    return lines


def raise_slow_input(*_: object) -> NoReturn:
    raise SlowInputError


def run_with_timeout(target: Target, content: bytes, timeout: float) -> BaseException | None:
    """Return the exception that `content` causes, if any. `timeout` is in processor seconds."""
    try:
        signal.setitimer(signal.ITIMER_PROF, timeout)
        try:
            target.run_input(content)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # a panic in polars is not an Exception
        return error
    return None


def classify_finding(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if "/editrules/" in frame.filename), frames[-1])
    return f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.name.strip('<>')}"


def fuzz_target(name: str, arguments: argparse.Namespace) -> int:
    """Fuzz one target, print its statistics, and return the number of distinct findings."""
    target, rng = TARGET_BUILDERS[name](), random.Random(arguments.seed)
    corpus, pending, covered_lines = list(target.seeds), list(target.seeds), start_coverage()
    findings: set[str] = set()
    input_count = accepted_count = 0
    deadline, start_time = time.monotonic() + arguments.seconds, time.process_time()
    while time.monotonic() < deadline:
        parents = target.seeds if rng.random() < 0.3 else corpus
        content = pending.pop() if pending else target.mutate_input(rng.choice(parents), corpus, rng)
        (arguments.output_directory / "current-input").write_bytes(content)
        line_count, error = len(covered_lines), run_with_timeout(target, content, arguments.timeout)
        input_count, accepted_count = input_count + 1, accepted_count + (error is None)
        if error is None or isinstance(error, InputError):
            is_small = len(content) < 2 * max(map(len, target.seeds))
            is_interesting = len(covered_lines) > line_count or (error is None and rng.random() < 0.1)
            if is_small and is_interesting and len(corpus) < MAX_CORPUS_SIZE:
                corpus.append(content)
        elif (finding := classify_finding(error)) not in findings:
            findings.add(finding)
            path = arguments.output_directory / f"{name}-{finding}"
            path.write_bytes(content)
            path.with_suffix(".log").write_text("".join(traceback.format_exception(error)), errors="replace")
            print(f"finding: {path}", flush=True)
    (arguments.output_directory / "current-input").unlink(missing_ok=True)
    print(
        f"{name}: {input_count:,} inputs, {accepted_count:,} accepted, {len(covered_lines):,} lines covered, "
        f"{time.process_time() - start_time:.0f} processor seconds, {len(findings)} findings",
        flush=True,
    )
    return len(findings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", choices=list(TARGET_BUILDERS), help="default: all")
    parser.add_argument("--seconds", type=float, default=60, help="elapsed time for each target")
    parser.add_argument(
        "--timeout", type=float, default=DEFAULT_TIMEOUT, help="processor seconds after which an input is slow"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output-directory", type=Path, default=Path("fuzz-findings"))
    parser.add_argument(
        "--replay", type=Path, help="run this input on the first target, and let its exception propagate"
    )
    arguments = parser.parse_args()
    names = arguments.targets or list(TARGET_BUILDERS)
    faulthandler.enable()
    if arguments.replay:
        TARGET_BUILDERS[names[0]]().run_input(arguments.replay.read_bytes())
        return
    import cvxpy  # noqa: F401  # imported lazily by the solver, which would count against the first input's timeout

    signal.signal(signal.SIGPROF, raise_slow_input)
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    sys.exit(sum(fuzz_target(name, arguments) for name in names) > 0)


if __name__ == "__main__":
    main()
