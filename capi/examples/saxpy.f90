! y = a x + y on a device, with a sum that checks it.
program saxpy
  use omp_lib
  implicit none
  integer, parameter :: n = 100000
  real(8), allocatable :: x(:), y(:)
  real(8) :: total
  logical :: on_host
  integer :: i
  allocate(x(n), source=1d0)
  allocate(y(n), source=2d0)
  total = 0

  !$omp target map(from: on_host)
  on_host = omp_is_initial_device()
  !$omp end target

  !$omp target teams distribute parallel do map(to: x) map(y) reduction(+: total)
  do i = 1, n
    y(i) = 3 * x(i) + y(i)
    total = total + y(i)
  end do

  if (on_host .or. total /= 5 * n .or. y(n) /= 5) error stop 'wrong'
  print '(a, f0.1)', 'the sum on the device is ', total
end program
