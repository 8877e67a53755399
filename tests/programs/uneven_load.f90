! Rank 1 has ten times the work, unless there is an argument. The work makes no call, so the frames
! of the last wait lie stale beneath it.
module solver
  implicit none
  real(8) :: field(20000) = 1
contains
  subroutine advance(sweeps)
    use mpi
    integer, intent(in) :: sweeps
    integer :: sweep, i, error
    do
      do sweep = 1, sweeps
        do i = 2, size(field)
          field(i) = 0.5d0 * field(i - 1) + i
        end do
      end do
      call MPI_Barrier(MPI_COMM_WORLD, error)
    end do
  end subroutine
end module

program uneven_load
  use mpi
  use solver
  implicit none
  integer :: rank, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  print '(a, 1x, i0, 1x, i0)', 'ready', rank, getpid()
  flush(6)
  call advance(merge(200, 20, rank == 1 .or. command_argument_count() > 0))
end program
