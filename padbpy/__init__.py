"""padbpy, a parallel job debugger.

The public modules are `padbpy.api` and `padbpy.errors`, and for writing a resource manager plugin,
`padbpy.rmgr` and `padbpy.hostlist`. Every other module is private and may change.
"""

__version__ = "0.1.0"
