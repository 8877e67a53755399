"""--print on numpy's arrays and PyTorch's tensors."""

import pytest

from tests.live.test_print import check
from tests.support import pytorch
from tests.support.jobs import running

pytestmark = pytest.mark.wide


def test_arrays_and_tensors(tmp_path):
    (tmp_path / "main.py").write_text(
        "import os, time, numpy, torch\n"
        "a, layer = numpy.arange(6.0).reshape(2, 3), torch.nn.Linear(2, 3)\n"
        "t, loss = torch.arange(6).reshape(2, 3).t()[1:], torch.tensor(0.25)\n"
        "away = torch.ones(2, device='meta')\n"
        "print('ready 0', os.getpid(), flush=True)\ntime.sleep(1000)"
    )
    table = {
        "a[::-1, 1]": "ndarray float64[2] [4.0, 1.0]",
        "a[1, 2] * loss": "1.25",
        "t": "Tensor int64[2, 2] [[1, 4], [2, 5]]",
        "layer.weight.shape": "(3, 2)",
        "away": "Tensor float32[2] <elements not read>",
    }
    with running([pytorch.python(), "main.py"], cwd=tmp_path) as job:
        check(job.id, table)
