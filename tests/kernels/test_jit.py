import os
import subprocess
import sys

import numpy as np
import pytest

from editrules.kernels.runtime.jit import compile_wrapper, count_trailing_zeros
from editrules.kernels.structures.parameters import NEGATIVE, POSITIVE, ZERO
from editrules.kernels.target.mixture_density import get_sign_class

STANDARD_PIPELINE_SCRIPT = """
import sys
from editrules.kernels.runtime.jit import compile_wrapper
from editrules.kernels.target.independent_errors import BIN_EDGES, find_bin

assert BIN_EDGES[compile_wrapper(find_bin)(3.0)] == 3.0
assert "editrules.kernels.runtime.compiler" not in sys.modules
"""


def test_internal_function_called_from_python_raises_type_error():
    with pytest.raises(TypeError, match="get_sign_class is decorated with jit_internal"):
        get_sign_class(1.0)


def test_compile_wrapper_calls_internal_function():
    wrapper = compile_wrapper(get_sign_class)

    assert [wrapper(value) for value in (-2.0, 0.0, 0.5)] == [NEGATIVE, ZERO, POSITIVE]


def test_count_trailing_zeros_returns_lowest_set_bit():
    wrapper = compile_wrapper(count_trailing_zeros)

    assert [wrapper(np.uint64((2**64 - 1) << bit & (2**64 - 1))) for bit in range(65)] == list(range(65))


def test_setting_disables_custom_pipeline(tmp_path):
    environment = os.environ | {"EDITRULES_CUSTOM_PIPELINE": "0", "EDITRULES_CACHE_DIR": str(tmp_path)}

    process = subprocess.run(
        [sys.executable, "-c", STANDARD_PIPELINE_SCRIPT], env=environment, capture_output=True, text=True
    )

    assert process.returncode == 0, process.stderr
