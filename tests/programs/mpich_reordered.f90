! On a communicator in reverse order, each of two ranks makes a synchronous send to the other.
program reordered
    implicit none
    include 'mpif.h'
    integer :: rank, reversed, error, values(3)

    call mpi_init(error)
    call mpi_comm_rank(mpi_comm_world, rank, error)
    call mpi_comm_split(mpi_comm_world, 0, -rank, reversed, error)
    call mpi_comm_set_name(reversed, 'reversed', error)
    print '(a, i0, 1x, i0)', 'ready ', rank, getpid()
    flush (6)
    call mpi_ssend(values, 3, mpi_integer, rank, 6, reversed, error)
    call mpi_finalize(error)
end program
