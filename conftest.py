"""Set the environment that pytest's workers, kernels and subprocesses inherit."""

import atexit
import os
from tempfile import TemporaryDirectory

# torch and BLAS read these on import. With a thread per core, the workers would oversubscribe.
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

# Without cached bytecode, every kernel and subprocess compiles torch's source again. A temporary
# cache still leaves no __pycache__ directories behind.
if os.environ.pop("PYTHONDONTWRITEBYTECODE", ""):
    bytecode_directory = TemporaryDirectory(prefix="kanpnp-bytecode-", ignore_cleanup_errors=True)
    atexit.register(bytecode_directory.cleanup)
    os.environ["PYTHONPYCACHEPREFIX"] = bytecode_directory.name

# --doctest-modules would import this file under the same module name as tests/conftest.py.
collect_ignore = ["conftest.py"]
