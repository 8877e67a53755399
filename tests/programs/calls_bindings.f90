! Four ranks, in two calls of each binding. Rank r of "rows" is rank 3 - r of the world.
subroutine old_style(rank, rows)
  use mpi
  implicit none
  integer :: rank, rows, error
  double precision :: values(3)
  if (rank == 0) then
    call MPI_Recv(values, 3, MPI_DOUBLE_PRECISION, rank + 1, 7, rows, MPI_STATUS_IGNORE, error)
  else
    call MPI_Bcast(values, 2, MPI_DOUBLE_PRECISION, rank + 2, rows, error)
  end if
end subroutine

program calls_bindings
  use mpi_f08
  implicit none
  integer :: rank
  double precision :: values(3)
  type(MPI_Comm) :: rows
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, rows)
  call MPI_Comm_set_name(rows, 'rows')
  print '(a, i0, 1x, i0)', 'ready ', rank, getpid()
  flush (6)
  if (rank < 2) then
    call old_style(rank, rows%MPI_VAL)
  else if (rank == 2) then
    call MPI_Recv(values, 1, MPI_DOUBLE_PRECISION, rank - 2, 9, rows, MPI_STATUS_IGNORE)
  else
    call MPI_Barrier(MPI_COMM_WORLD)
  end if
  call MPI_Finalize()
end program
