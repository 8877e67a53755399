! Two ranks, each waiting for the other.
program queues_pair
  use mpi_f08
  implicit none
  integer :: rank
  double precision :: values(3)
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  print '(a, i0, 1x, i0)', 'ready ', rank, getpid()
  flush (6)
  call MPI_Recv(values, 3, MPI_DOUBLE_PRECISION, 1 - rank, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
end program
