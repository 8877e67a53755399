! Polling loops in both Fortran modules. Each runs in a child, once that is continued.
subroutine old_loops(mode)
  use mpi
  integer :: mode, request, word, error
  logical :: done
  double precision, volatile :: x
  call MPI_Irecv(word, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, request, error)
  done = .false.
  x = 1
  if (mode == 1) then
    do while (.not. done)
      call MPI_Test(request, done, MPI_STATUS_IGNORE, error)
    end do
  else
    do while (.not. done)
      x = x / 2 + 1
      call MPI_Test(request, done, MPI_STATUS_IGNORE, error)
    end do
  end if
end subroutine

program polling
  use mpi_f08
  use iso_c_binding
  interface
    integer(c_int) function fork() bind(c)
      import
    end function
    integer(c_int) function waitpid(pid, status, options) bind(c)
      import
      integer(c_int), value :: pid, options
      integer(c_int) :: status
    end function
  end interface
  character(12) :: names(3) = [character(12) :: 'idle_spin', 'busy_float', 'idle_sleep']
  integer :: mode, pid, status
  logical :: found
  call MPI_Init()
  do mode = 1, 3
    pid = fork()
    if (pid == 0) exit
    pid = waitpid(pid, status, 2)
    print '(a, a, 1x, i0)', 'mode ', trim(names(mode)), pid
    flush (6)
  end do
  if (pid /= 0) then
    print '(a, i0)', 'ready 0 ', getpid()
    flush (6)
    call sleep(9999)
  end if
  call kill(getpid(), 19)
  if (mode < 3) call old_loops(mode)
  do
    call MPI_Iprobe(MPI_ANY_SOURCE, 9, MPI_COMM_WORLD, found, MPI_STATUS_IGNORE)
    if (found) exit
    call sleep(1)
  end do
  call MPI_Finalize()
end program
