! A module procedure, a contained one and an external one, ending in a read of standard input.
module halo
contains
  subroutine exchange(width)
    integer, intent(inout) :: width
    call inner()
    width = width + 1
  contains
    subroutine inner()
      print '(a, i0)', 'ready 0 ', getpid()
      flush (6)
      read (*, *) width
    end subroutine inner
  end subroutine exchange
end module halo

subroutine advance(steps)
  use halo
  integer, intent(inout) :: steps
  call exchange(steps)
  print *, steps
end subroutine advance

program model
  integer :: steps
  steps = 12
  call advance(steps)
  print *, steps
end program model
