! A process that sleeps with known values. `rank` and `size` are also words of gdb's.
module settings
  implicit none
  type :: base
    integer :: id = 8
  end type
  type, extends(base) :: domain
    integer :: field = 5, size = 6
    real, allocatable :: cells(:)
    character(:), allocatable :: label
  end type
  integer :: nsteps = 50, shape = 2
  real(8), allocatable :: big(:, :), never(:)
end module

module unused
  integer :: far = 77
end module

module work
contains
  subroutine relax(self, u, n)
    use settings
    class(domain) :: self
    integer :: u(:, :), n, shared
    common /block/ shared
    print '(a, i0)', 'ready 0 ', getpid()
    flush (6)
    call sleep(1000)
  end subroutine
end module

program demo
  use settings
  use work
  implicit none
  integer :: rank, size, grid(3, 4), i, j, shared
  integer, pointer :: link
  logical :: done
  character(len=16) :: title, password
  type(domain) :: t
  common /block/ shared
  rank = 3; size = 4; shared = 13; done = .false.; title = 'heat'; password = 'correct-horse'
  grid = reshape([((10 * i + j, i=1, 3), j=1, 4)], [3, 4])
  allocate (big(0:999, 1000), link)
  big = 1.5; link = 21; t%cells = [1.0, 2.0]; t%label = 'north'; i = 1; j = 2
  call relax(t, grid, 20)
end program
