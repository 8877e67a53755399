! Modes as in verdict_modes.h, through the Fortran bindings.
program verdict_fortran
  use mpi
  implicit none
  integer :: rank, ranks, error
  character(len=256) :: mode, host

  call get_command_argument(1, mode)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call hostnm(host)
  print '(a, i0, 1x, i0, 1x, a)', 'ready ', rank, getpid(), trim(host)
  flush (6)
  select case (mode)
  case ('ring')
    call ring()
  case ('extra_reduce')
    call extra_reduce()
  case default
    error stop 'no such mode'
  end select
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)

contains

  ! Every rank receives first.
  subroutine ring()
    integer :: got(1)
    call MPI_Recv(got, 1, MPI_INTEGER, modulo(rank - 1, ranks), 0, MPI_COMM_WORLD, &
                  MPI_STATUS_IGNORE, error)
  end subroutine

  ! Rank 3 alone calls a reduction.
  subroutine extra_reduce()
    integer :: mine(1) = 1, total(1)
    if (rank == 3) call MPI_Allreduce(mine, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  end subroutine

end program
