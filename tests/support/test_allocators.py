import platform
import subprocess
import sys

import pytest

# glibc keeps a block of this size in its heap only if its thresholds have been raised.
PROGRAM = """
import ctypes
from sorl_data.support.allocators import allow_tuning, reusing_memory

{first}
libc = ctypes.CDLL(None)
libc.malloc.restype = libc.sbrk.restype = ctypes.c_size_t
with reusing_memory():
    print(libc.malloc(100 << 20) < libc.sbrk(0))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")
@pytest.mark.parametrize(("first", "is_in_heap"), [("", False), ("allow_tuning()", True)])
def test_malloc_is_tuned_only_in_a_process_that_allows_it(first, is_in_heap):
    command = [sys.executable, "-c", PROGRAM.format(first=first)]
    assert subprocess.check_output(command, text=True).strip() == str(is_in_heap)
