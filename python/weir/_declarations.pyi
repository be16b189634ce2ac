# The module is made from the C headers by python/declare.py.
from typing import Any

ffi: Any
