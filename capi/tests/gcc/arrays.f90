! gfortran's descriptors, on a device with memory of its own.
module fields
  use omp_lib
  implicit none
  real, allocatable :: global(:)
  !$omp declare target(global)
  type grid
    integer :: cells
    real, pointer :: values(:)
  end type
contains
  real function last()
    !$omp declare target
    last = global(ubound(global, 1))
  end function

  ! Its descriptor is gone when it returns.
  subroutine enter(a)
    real :: a(:)
    !$omp target enter data map(to: a)
  end subroutine

  subroutine double(a, extra)
    real :: a(:)
    real, optional :: extra(:)
    integer :: i
    !$omp target teams distribute parallel do
    do i = 1, size(a)
      a(i) = 2 * a(i)
      if (present(extra)) a(i) = a(i) + extra(i)
    end do
  end subroutine
end module

program arrays
  use fields
  implicit none
  real, allocatable, target :: a(:), b(:)
  type(grid) :: mesh
  real :: seen
  integer :: low
  if (omp_get_num_devices() /= 2 .or. omp_get_initial_device() /= 2) stop 1

  allocate(a(50), b(50), source=1.)
  call enter(a)
  call double(a)
  call double(a, b)
  if (a(50) /= 1) stop 2
  !$omp target exit data map(from: a)
  if (any(a /= 5)) stop 3

  ! The second has the first's address and size, and other bounds.
  do low = 1, 2
    allocate(global(low:low + 9), source=real(low))
    global(low + 9) = 10 * low
    !$omp target enter data map(always, to: global)
    global = 0
    !$omp target map(from: seen)
    seen = last()
    !$omp end target
    if (seen /= 10 * low) stop 4
    !$omp target exit data map(delete: global)
    deallocate(global)
  end do

  mesh = grid(50, b)
  !$omp target map(mesh%cells, mesh%values)
  mesh%values(mesh%cells) = 8
  !$omp end target
  if (b(50) /= 8 .or. .not. associated(mesh%values, b)) stop 5
  deallocate(a, b)
end program
