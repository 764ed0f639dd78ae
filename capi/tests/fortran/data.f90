! Fortran's kinds of data. Each region changes the device's copy, which only a map brings back.
module store
  implicit none
  integer :: counter = 3
  real, allocatable :: field(:)
  !$omp declare target(counter, field)

  type :: row
    integer :: width
    real, allocatable :: cells(:)
  end type
  type :: mesh
    type(row) :: edge
    integer, pointer :: ids(:) => null()
  end type
contains
  pure real function twice(x)
    !$omp declare target
    real, intent(in) :: x
    twice = 2 * x
  end function

  subroutine double(a)
    real, intent(inout) :: a(:, :)
    integer :: i, j
    !$omp target teams distribute parallel do collapse(2) map(a)
    do j = 1, size(a, 2)
      do i = 1, size(a, 1)
        a(i, j) = twice(a(i, j))
      end do
    end do
  end subroutine

  ! The descriptor is a new one on each call.
  subroutine add_to_present(a)
    real, intent(inout) :: a(:)
    !$omp target map(present, alloc: a)
    a(size(a)) = a(size(a)) + lbound(a, 1)
    !$omp end target
  end subroutine
end module

program data
  use checks
  use store
  implicit none
  real, allocatable :: a(:), b(:, :)
  integer, target :: first(4), second(6)
  integer, pointer :: p(:)
  type(row) :: r
  type(mesh) :: m
  integer :: i, seen
  call insist_on_a_device()

  allocate(a(-2:7), source=1.0)
  !$omp target map(to: a) map(from: seen)
  seen = lbound(a, 1) + nint(a(7))
  a(7) = 9
  !$omp end target
  call check(seen == -1 .and. a(7) == 1, 'an allocatable, sent one way')

  !$omp target enter data map(to: a)
  call add_to_present(a)
  call check(a(7) == 1, 'a present array is not copied')
  !$omp target update from(a(7:7))
  call check(a(7) == 2, 'an update of a section')
  !$omp target exit data map(delete: a)

  deallocate(a)
  allocate(a(50), source=4.0)
  !$omp target map(a(11:20))
  a(11:20) = size(a)
  !$omp end target
  call check(all(a(11:20) == 50) .and. a(10) == 4 .and. a(21) == 4, 'a section after reallocation')

  allocate(b(3, 4), source=1.5)
  call double(b(:, 2:3))
  call check(all(b(:, 2:3) == 3) .and. all(b(:, 1) == 1.5), 'an assumed shape')

  first = 1
  second = 2
  do i = 1, 2
    if (i == 1) p => first
    if (i == 2) p => second
    !$omp target map(p)
    p(size(p)) = 10 * size(p)
    !$omp end target
  end do
  call check(first(4) == 40 .and. second(6) == 60 .and. associated(p, second), 'a pointer')

  r = row(3, [1, 2, 3])
  !$omp target map(r)
  r%cells(r%width) = r%cells(1) + r%cells(2) + 10
  !$omp end target
  call check(all(r%cells == [1, 2, 13]), 'an allocatable component')

  m%edge = r
  m%ids => first
  !$omp target map(m%edge%cells) map(to: m%ids)
  m%edge%cells(1) = m%ids(4)
  m%ids(4) = 0
  !$omp end target
  call check(m%edge%cells(1) == 40 .and. first(4) == 40, 'nested components')

  counter = 100
  !$omp target
  counter = counter + 1
  !$omp end target
  call check(counter == 100, 'a module variable has its own copy')
  !$omp target update from(counter)
  call check(counter == 4, 'an update of a module variable')

  allocate(field(5), source=2.0)
  !$omp target enter data map(to: field)
  !$omp target map(from: seen)
  field(5) = twice(field(1))
  seen = nint(sum(field))
  !$omp end target
  !$omp target exit data map(from: field)
  call check(field(5) == 4 .and. seen == 12, 'a module''s allocatable')
end program
