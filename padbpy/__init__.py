"""padbpy, a parallel job debugger.

The public modules are `padbpy.rmgr`, `padbpy.hostlist` and `padbpy.errors`, for writing a
resource manager plugin. Every other module is private and may change.
"""

__version__ = "0.1.0"
