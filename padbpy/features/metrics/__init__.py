"""--prometheus: answers as metrics.

No two modes share a metric, so that the files of all can lie in one collector's folder.
"""

from padbpy.features.metrics.sweep import of_sweep

__all__ = ["of_sweep"]
