! One loop, chosen by SHAPE, that the device's compiler should vectorise.
subroutine kernel(x, y, a, b, p, n, m, factor)
  implicit none
  integer :: n, m, i, j, k
  real(8) :: x(n), y(n), a(:, :, :), factor
  real(8), allocatable :: b(:, :, :)
  real(8), pointer :: p(:, :)
#if SHAPE == 1
  !$omp target teams distribute parallel do
  do i = 1, n
    y(i) = y(i) + factor * x(i)
  end do
#elif SHAPE == 2
  !$omp target teams distribute parallel do collapse(3)
  do k = 1, m
    do j = 2, m - 1
      do i = 2, n - 1
        b(i, j, k) = a(i - 1, j, k) + a(i + 1, j, k) + a(i, j - 1, k) + a(i, j + 1, k)
      end do
    end do
  end do
#elif SHAPE == 3
  !$omp target teams distribute parallel do simd reduction(+: factor)
  do i = 1, n
    factor = factor + x(i)
  end do
#elif SHAPE == 4
  !$omp target teams distribute
  do j = 1, m
    !$omp parallel do
    do i = 1, n
      p(i, j) = p(i, j) + x(i)
    end do
  end do
#endif
end subroutine
