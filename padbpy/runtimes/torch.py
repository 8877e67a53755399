"""torch.distributed: its operations, and the native functions in which its threads wait."""

from __future__ import annotations

from padbpy.runtimes.kinds import Runtime

DEFAULT_GROUP = "the default group"
NO_GROUP = "no process group was found"  # as `Queues.reason`
BACKWARD = "backward"  # as `Site.through`
ON_GPU = ("nccl", "rccl", "xccl")  # the backends whose calls return before they have run


def has_imported_torch(maps: bytes) -> bool:
    """From the text of a process's /proc/PID/maps."""
    return b"/libtorch_python" in maps


# An operation has the name of its function in torch.distributed. Variants that issue the same
# collective share one: all_gather_into_tensor and all_gather_object are both all_gather.
TORCH = Runtime(
    name="PyTorch",
    prefix=r"(?=[a-z])",
    group_noun="group",
    numbers_collectives=True,
    kinds={
        "receive": r"recv",
        "send": r"send",
        "request": r"wait",  # for work that is not known
        "collective": r"(monitored_)?barrier|broadcast|(all_)?reduce|reduce_scatter|(all_)?gather"
        r"|scatter|all_to_all|coalesced|new_group|init_process_group",
        "epoch": r"store\.(wait|get)",  # any rank may set the key
    },
    traits={
        "synchronizes": r"(monitored_)?barrier|all_(reduce|gather)|reduce_scatter|new_group"
        r"|init_process_group",
        "bodiless": r"(monitored_)?barrier|new_group|init_process_group|store\.\w+",
        "from_root": r"broadcast|scatter",
        "to_root": r"reduce|gather",
        "starts": r"init_process_group",
        "makes_group": r"new_group|init_process_group",
        "unnumbered": r"new_group|init_process_group|monitored_barrier",
        "batches": r"coalesced",
        "public": r"store\.\w+|init_process_group",
    },
    hosts=r"lib(torch_|gloo)",
    waits={
        "send": r"c10d::ProcessGroupGloo::SendWork::wait",
        "recv": r"c10d::ProcessGroupGloo::RecvWork::wait",
        "monitored_barrier": r"c10d::ProcessGroupGloo::monitoredBarrier",
        "wait": r"c10d::(Work::wait|wait_tensor|Reducer::finalize_backward|[\w:]*WorkNCCL::wait)"
        r"|torch::jit::PythonFutureWrapper::wait",
        "new_group": r"gloo::[\w:]*connectFullMesh|c10d::ProcessGroupGloo::ProcessGroupGloo"
        r"|c10d::TCPStore::TCPStore",
        "store.wait": r"c10d::(TCP|File|Prefix)Store::(wait|get|doWait|doGet|multiGet)",
    },
    threads=r"(gloo|c10d|tensorpipe|torch::distributed::rpc)::|uv_run",
    event_loop=r"gloo::transport::tcp::Loop::run",
    housekeeping=r"-packages/(tqdm|tensorboardX?|wandb|mlflow|comet_ml|clearml|neptune|aim|rich"
    r"|sentry_sdk|torch/(utils/(data|tensorboard)|_inductor|distributed/elastic))/"
    r"|/strategies/launchers/subprocess_script\.py"
    r"|/python3[\d.]*t?/(multiprocessing/(queues|resource_sharer)|logging/handlers)\.py",
)
