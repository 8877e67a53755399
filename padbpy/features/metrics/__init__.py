"""--prometheus: answers as metrics. Print the lines with `write`, and not with `terminal.write`.

No two modes share a metric, so that the files of all can lie in one collector's folder.
"""

from padbpy.features.metrics.exposition import write
from padbpy.features.metrics.sweep import of_sweep

__all__ = ["of_sweep", "write"]
