! A collapsed nest visits each point once, wherever in a row a thread's share starts and ends.
program nests
  use checks
  implicit none
  integer :: n, m, threads
  call insist_on_a_device()
  do threads = 1, 5, 2
    do n = 0, 40, 5
      do m = 0, 4
        call run_time_bounds(n + m / 4, m, threads)
        call steps(n, m, merge(3, -2, m > 2), threads)
      end do
    end do
    call constant_bounds(threads)
    call extreme_bounds(threads)
  end do

contains
  subroutine run_time_bounds(n, m, threads)
    integer, intent(in) :: n, m, threads
    integer :: got(n + 1, m + 1, 3, 2), want(n + 1, m + 1, 3, 2), i, j, k, l, total
    integer(8) :: wide
    integer(2) :: narrow
    want = 0
    do concurrent (i = 1:n, j = 1:m, k = 1:3, l = 1:2)
      want(i, j, k, l) = i + 100 * j + 1000 * k + 10000 * l
    end do

    got = 0
    total = 0
    !$omp target parallel do collapse(4) num_threads(threads) reduction(+: total) map(got)
    do l = 1, 2
      do k = 1, 3
        do j = 1, m
          do i = 1, n
            got(i, j, k, l) = got(i, j, k, l) + i + 100 * j + 1000 * k + 10000 * l
            total = total + got(i, j, k, l)
          end do
        end do
      end do
    end do
    call check(all(got == want) .and. total == sum(want), 'four levels')

    !$omp target teams distribute parallel do collapse(3) num_teams(4) map(got)
    do k = 1, 3
      do wide = 1, m
        do narrow = 1, int(n, 2)
          got(narrow, wide, k, :) = got(narrow, wide, k, :) + narrow
        end do
      end do
    end do
    forall (i = 1:n) want(i, :m, :, :) = want(i, :m, :, :) + i
    call check(all(got == want), 'counters of three kinds')

    !$omp target teams distribute collapse(2) num_teams(4) map(got)
    do l = 1, 2
      do k = 1, 3
        !$omp parallel do collapse(2)
        do j = 1, m
          do i = 1, n
            got(i, j, k, l) = got(i, j, k, l) - 1000 * k - j
          end do
        end do
      end do
    end do
    forall (j = 1:m, k = 1:3) want(:n, j, k, :) = want(:n, j, k, :) - 1000 * k - j
    call check(all(got == want), 'a nest in a nest')

    !$omp target teams loop collapse(2) map(got)
    do j = 1, m
      do i = 1, n
        got(i, j, 1, 1) = got(i, j, 1, 1) + i * j
      end do
    end do
    forall (i = 1:n, j = 1:m) want(i, j, 1, 1) = want(i, j, 1, 1) + i * j
    call check(all(got == want), 'teams loop')
  end subroutine

  subroutine steps(n, m, step, threads)
    integer, intent(in) :: n, m, step, threads
    integer :: got(-40:40, 0:4), want(-40:40, 0:4), i, j, from, to, last, last_wanted
    from = -sign(n, step)
    to = sign(n - 1, step)
    got = 0
    want = 0
    last = -1
    last_wanted = -1
    do j = m, 1, -1
      do i = from, to, step
        want(i, j) = i + 100 * j
        last_wanted = want(i, j)
      end do
    end do
    !$omp target map(got, last)
    !$omp parallel do collapse(2) num_threads(threads) lastprivate(last)
    do j = m, 1, -1
      do i = from, to, step
        last = i + 100 * j
        got(i, j) = got(i, j) + last
      end do
    end do
    !$omp end target
    call check(all(got == want), 'steps in both directions')
    call check(last == last_wanted, 'the last iteration''s value')
  end subroutine

  subroutine constant_bounds(threads)
    integer, intent(in) :: threads
    integer :: single(1, 7), short(3, 11), long(67, 4), i, j
    single = 0
    short = 0
    long = 0
    !$omp target parallel num_threads(threads) map(single, short, long)
    !$omp do collapse(2)
    do j = 1, 7
      do i = 1, 1
        single(i, j) = single(i, j) + j
      end do
    end do
    !$omp do collapse(2)
    do j = 1, 11
      do i = 1, 3
        short(i, j) = short(i, j) + i + 3 * (j - 1)
      end do
    end do
    !$omp do collapse(2)
    do j = 1, 4
      do i = 1, 67
        long(i, j) = long(i, j) + i + 67 * (j - 1)
      end do
    end do
    !$omp end target parallel
    call check(all([single] == [(i, i = 1, 7)]), 'rows of one')
    call check(all([short] == [(i, i = 1, 33)]), 'short rows')
    call check(all([long] == [(i, i = 1, 268)]), 'long rows')
  end subroutine

  subroutine extreme_bounds(threads)
    integer, intent(in) :: threads
    integer :: i, j
    integer(8) :: total
    total = 0
    !$omp target parallel do collapse(2) num_threads(threads) reduction(+: total)
    do j = 1, 2
      do i = huge(i) - 99, huge(i)
        total = total + i
      end do
    end do
    call check(total == 200_8 * huge(i) - 9900, 'up to the largest integer')

    total = 0
    !$omp target parallel do num_threads(threads) reduction(+: total)
    do i = -2000000000, 2000000000, 1000000
      total = total + abs(i)
    end do
    call check(total == 2001000_8 * 2000000, 'a span that the counter cannot hold')
  end subroutine
end program
