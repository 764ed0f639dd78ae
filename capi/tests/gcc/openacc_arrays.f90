! OpenACC in Fortran, on a device with memory of its own.
module steps
  implicit none
  type state
    real, allocatable :: u(:), v(:)
  end type
contains
  ! It returns, and its descriptor goes, before the region has run.
  subroutine add(a, amount)
    real :: a(:), amount
    integer :: i
    !$acc parallel loop present(a) async
    do i = 1, size(a)
      a(i) = a(i) + amount
    end do
  end subroutine

  ! gcc copies `value` back, though it may be a constant.
  subroutine fill(a, value)
    real :: a(:), value
    !$acc kernels
    a = value
    !$acc end kernels
  end subroutine
end module

program arrays
  use openacc
  use steps
  implicit none
  type(state) :: s
  real :: total
  integer :: i
  allocate(s%u(100000), s%v(3), source=0.)
  !$acc enter data copyin(s)
  !$acc enter data copyin(s%u, s%v)
  do i = 1, 20
    call add(s%u, 1.)
    call add(s%v, real(i))
  end do
  total = 0
  !$acc parallel loop present(s) reduction(+: total) wait
  do i = 1, 3
    total = total + s%u(i) + s%v(i)
  end do
  if (total /= 690 .or. s%v(1) /= 0 .or. .not. acc_is_present(s%u)) stop 1
  !$acc exit data delete(s%u)
  !$acc exit data copyout(s%v)
  !$acc exit data delete(s)
  if (s%v(3) /= 210 .or. acc_is_present(s%u)) stop 2
  call fill(s%v, 2.)
  if (any(s%v /= 2)) stop 3
end program
