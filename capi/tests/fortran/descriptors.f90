! Arrays with descriptors and optional arguments: unallocated, absent, and given to libraries.
program descriptors
  use checks
  use iso_c_binding
  implicit none
  type box
    real, allocatable :: cells(:)
  end type
  real, allocatable, target :: field(:, :)
  real, pointer :: alias(:, :)
  call insist_on_a_device()
  call unallocated()
  call optionals()
  call optionals(2, [3, 3], [4, 4])

  allocate(field(4, -1:3), source=1.0)
  alias => field
  !$omp target enter data map(to: field)
  !$omp target data use_device_addr(field)
  call check(all(shape(field) == [4, 5]) .and. lbound(field, 2) == -1, 'the bounds')
  call library(c_loc(field))
  !$omp end target data
  !$omp target data use_device_addr(alias)
  call library(c_loc(alias))
  !$omp end target data
  call as_a_dummy(field)
  call check(all(field == 1), 'the host is untouched')
  !$omp target exit data map(from: field)
  call check(all(field == 8), 'the library had the device copy')
contains
  subroutine library(address)
    type(c_ptr), value :: address
    real, target :: copy(20)
    integer(c_size_t), parameter :: bytes = 80, zero = 0
    integer :: host
    host = omp_get_initial_device()
    call check(omp_target_memcpy(c_loc(copy), address, bytes, zero, zero, host, 0) == 0, 'a copy')
    copy = 2 * copy
    call check(omp_target_memcpy(address, c_loc(copy), bytes, zero, zero, 0, host) == 0, 'a copy')
  end subroutine

  subroutine as_a_dummy(part)
    real, target :: part(:, :)
    !$omp target data use_device_addr(part)
    call library(c_loc(part))
    !$omp end target data
  end subroutine

  subroutine dirty_the_pool()
    integer(8) :: one(6), two(6), three(6)
    !$omp target map(alloc: one, two, three)
    one = -1; two = -1; three = -1
    !$omp end target
  end subroutine

  subroutine unallocated()
    real, allocatable :: never(:)
    real, pointer :: nowhere(:)
    type(box) :: empty
    logical :: seen
    nullify(nowhere)
    call dirty_the_pool()
    !$omp target map(from: never, nowhere, empty%cells, seen)
    seen = allocated(never) .or. associated(nowhere) .or. allocated(empty%cells)
    !$omp end target
    call check(.not. seen, 'the kernel sees no array')
    call check(.not. (allocated(never) .or. associated(nowhere) .or. allocated(empty%cells)), 'nor the host')
  end subroutine

  subroutine optionals(scalar, fixed, shaped)
    integer, optional :: scalar, fixed(2), shaped(:)
    integer :: total
    logical :: has_shaped
    total = 0
    !$omp target data map(to: scalar, fixed)
    !$omp target update to(scalar, fixed)
    !$omp target map(to: scalar, fixed) map(tofrom: total)
    if (present(scalar)) total = total + scalar
    if (present(fixed)) total = total + 10 * fixed(2)
    !$omp end target
    !$omp end target data
    ! flang does not tell a kernel whether such an argument is present.
    has_shaped = present(shaped)
    !$omp target map(to: shaped) map(tofrom: total)
    if (has_shaped) total = total + 100 * shaped(2)
    !$omp end target
    call check(total == merge(432, 0, present(scalar)), 'optional arguments')
  end subroutine
end program
