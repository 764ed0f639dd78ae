! What a loop's body may use: arrays of each kind, procedures, and private and reduced variables.
module kernels
  use checks
  implicit none
  type :: particle
    real(8) :: position, mass
  end type
contains
  pure real(8) function twice(x)
    !$omp declare target
    real(8), intent(in) :: x
    twice = 2 * x
  end function

  subroutine orphan(a, n)
    !$omp declare target
    integer, intent(in) :: n
    real(8), intent(inout) :: a(n)
    integer :: i
    !$omp do
    do i = 1, n
      a(i) = a(i) + i
    end do
  end subroutine

  ! Inside a region the descriptors may have any stride.
  subroutine add(to, from)
    !$omp declare target
    real(8), intent(inout) :: to(:)
    real(8), intent(in) :: from(:)
    integer :: i
    !$omp parallel do simd
    do i = 1, size(to)
      to(i) = to(i) + from(i)
    end do
  end subroutine

  subroutine scale(a, z, by)
    real, intent(inout) :: a(:, :)
    complex(8), intent(inout) :: z(0:)
    real, intent(in), optional :: by(:)
    integer :: i, j
    logical :: has_factors
    has_factors = present(by)
    !$omp target teams distribute parallel do collapse(2)
    do j = 1, size(a, 2)
      do i = 1, size(a, 1)
        if (has_factors) a(i, j) = a(i, j) * by(i)
        if (j == 1) z(i - 1) = z(i - 1) * (0, 1)
      end do
    end do
  end subroutine
end module

program bodies
  use kernels
  implicit none
  integer, parameter :: n = 203
  integer :: i
  real(8) :: ramp(n)
  call insist_on_a_device()
  ramp = [(i, i = 1, n)]
  call strides()
  call pointers()
  call assumed_shapes()
  call procedures()
  call reductions()

contains
  subroutine strides()
    real(8) :: a(n), b(n), want(n)
    type(particle) :: particles(n)
    a = 0
    b = ramp
    particles%mass = ramp
    !$omp target map(a, b, particles)
    call add(a, b)
    call add(a(::2), b(:102))
    call add(a, b(n:1:-1))
    call add(a, particles%mass)
    !$omp end target
    want = 2 * ramp + ramp(n:1:-1)
    want(::2) = want(::2) + ramp(:102)
    call check(all(a == want), 'strides that are not the element''s size')
  end subroutine

  subroutine pointers()
    real(8), target :: grid(n, n)
    integer :: i, j
    grid = 0
    !$omp target map(grid)
    block
      real(8), pointer :: p(:), q(:)
      p => grid(:, 1)
      !$omp parallel do
      do i = 1, n
        p(i) = p(i) + 1
      end do
      p => grid(2, :)
      !$omp parallel do
      do i = 1, n
        p(i) = p(i) + 10
      end do
      q => grid(:, 1)
      ! The pointer is contiguous when the loop starts, but not when it is used.
      !$omp parallel do firstprivate(q)
      do j = 1, n
        q => grid(3, :)
        q(j) = q(j) + 100
      end do
    end block
    !$omp end target
    grid(:, 1) = grid(:, 1) - 1
    grid(2, :) = grid(2, :) - 10
    grid(3, :) = grid(3, :) - 100
    call check(all(grid == 0), 'pointers to a column and to rows')
  end subroutine

  subroutine assumed_shapes()
    real, allocatable :: a(:, :)
    complex(8) :: z(n)
    allocate(a(-1:n - 2, 3), source=2.0)
    z = ramp
    call scale(a, z, real(ramp))
    call scale(a, z)
    call check(all(a == spread(2 * ramp, 2, 3)) .and. all(z == -ramp), 'an optional argument')
  end subroutine

  subroutine procedures()
    real(8) :: a(n), window(3)
    integer :: i
    a = ramp
    !$omp target teams distribute parallel do private(window) map(a)
    do i = 1, n
      window = twice(a(i)) + [-1, 0, 1]
      a(i) = sum(window)
    end do
    call check(all(a == 6 * ramp), 'a function and a private array')
    !$omp target parallel map(a)
    call orphan(a, n)
    !$omp end target parallel
    call check(all(a == 7 * ramp), 'a loop in a procedure')
  end subroutine

  subroutine reductions()
    real(8) :: a(n), total, least
    complex(8) :: z
    logical :: any_large
    integer :: i, j, bits, count, last
    a = ramp
    total = 1
    least = 5
    z = 0
    any_large = .false.
    bits = 0
    !$omp target teams distribute parallel do map(a) &
    !$omp& reduction(+: total, z) reduction(min: least) reduction(.or.: any_large) reduction(ior: bits)
    do i = 1, n
      a(i) = 2 * a(i)
      total = total + a(i)
      least = min(least, a(i))
      z = z + cmplx(1, i, 8)
      any_large = any_large .or. a(i) > n
      bits = ior(bits, i)
    end do
    call check(total == 1 + n * (n + 1) .and. least == 2 .and. any_large .and. bits == 255, 'several reductions')
    call check(z == cmplx(n, n * (n + 1) / 2, 8), 'a complex sum')

    total = 0
    !$omp target teams distribute parallel do simd reduction(+: total)
    do i = 1, n
      total = total + a(i)
    end do
    call check(total == n * (n + 1), 'a simd sum')

    count = 0
    !$omp target parallel reduction(+: count) map(count, last)
    do j = 1, 3
      !$omp do lastprivate(last)
      do i = 1, n
        count = count + j
        last = i * j
      end do
    end do
    !$omp end target parallel
    call check(count == 6 * n .and. last == 3 * n, 'a region''s sum over several loops')
  end subroutine
end program
