"""The structures of a live Open MPI rank, for tests that damage a copy of them."""

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.common import Findings
from padbpy.agent.mpi.openmpi import ob1
from padbpy.agent.mpi.openmpi.communicators import Communicators
from padbpy.agent.mpi.openmpi.objects import Objects
from padbpy.agent.mpi.openmpi.reader import Library, label
from padbpy.agent.mpi.openmpi.requests import SEND_CLASS, Pool
from padbpy.agent.mpi.readers import QueueReaders
from tests.support.damage import damaged


class Insides:
    """Where things are in a rank, and what is read once some of them are changed."""

    def __init__(self, pid):
        self.target = Target(pid, Images())
        self.readers = QueueReaders()
        self.module = next(self.target.modules(r"/libmpi\.so"))
        self.memory = memory = self.target.memory()
        version = label(self.module, memory).split()[-1]
        types = Library(self.module.image).types(self.module, memory, version)
        self.objects = Objects(memory, self.target.memory_fd, types)
        self.offset = types.layout.offset
        self.own_proc = memory.pointer(self.module.symbol("ompi_proc_local_proc"))
        table = self.module.symbol("ompi_mpi_communicators")
        self.communicators = Communicators(self.objects, Findings(""), table, self.own_proc)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.target.close()

    def peer(self, name, rank):
        peers = ob1.peers(self.objects, self.communicators)
        return next(peer for peer in peers if (peer.comm.name, peer.rank) == (name, rank))

    def items(self, address):
        return self.objects.items(address, 100).head

    def comm(self, name):
        comms = self.communicators.by_address.items()
        return next(at for at, comm in comms if comm.name == name and comm.id == comm.slot)

    def procs(self, name):
        """The address of the array of a communicator's members."""
        group = self.objects.fields("ompi_communicator_t", self.comm(name)).local_group
        return self.objects.fields("ompi_group_t", group).procs

    def send(self):
        address = self.module.symbol("mca_pml_base_send_requests")
        return next(Pool(self.objects, address, SEND_CLASS).pending())[0]

    def read_with(self, *changes):
        return self.readers.read(self.target, damaged(self.target, self.memory, changes))
