import gc
import os

# Set before torch loads, and inherited by subprocesses: tests run side by side, and their networks are tiny.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    """The modules and the tests stay to the end, so the garbage collector need not search them again and again."""
    gc.freeze()
