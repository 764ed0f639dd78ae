! Every form of loop covers its iterations once, on several threads or teams, and reduces correctly.
program loops
  use checks
  implicit none
  integer, parameter :: n = 1001
  integer :: owner(n), i, j, total, count, lane
  integer(8) :: k, large
  real(8) :: most, sums(3)
  call insist_on_a_device()

  total = 5
  !$omp target teams distribute parallel do num_teams(1) reduction(+: total) map(from: owner)
  do i = 1, n
    owner(i) = omp_get_thread_num()
    total = total + i
  end do
  call check(total == 5 + n * (n + 1) / 2, 'a combined loop''s sum')
  call check(all(owner(:500) == 0) .and. all(owner(502:) == 1), 'two threads shared it')

  ! Teams race for the result.
  do j = 1, 300
    total = 0
    !$omp target teams distribute parallel do num_teams(2) reduction(+: total) map(from: owner)
    do i = 1, n
      owner(i) = omp_get_team_num()
      total = total + i
    end do
    call check(total == n * (n + 1) / 2 .and. owner(1) == 0 .and. owner(n) == 1, 'two teams'' sum')
  end do

  total = 0
  !$omp target teams distribute num_teams(2) reduction(+: total) map(from: owner)
  do i = 1, n
    owner(i) = omp_get_team_num()
    total = total + 1
  end do
  call check(total == n .and. owner(1) == 0 .and. owner(n) == 1, 'teams alone shared a loop')

  total = 0
  !$omp target teams distribute thread_limit(2) reduction(+: total)
  do i = 1, n
    total = total + i
  end do
  call check(total == n * (n + 1) / 2, 'a sum over teams that may have several threads')

  total = 0
  !$omp target teams distribute parallel do num_teams(5) num_threads(7) reduction(+: total) map(from: owner)
  do i = 1, n
    owner(i) = 10 * omp_get_team_num() + omp_get_thread_num()
    total = total + i
  end do
  call check(total == n * (n + 1) / 2 .and. owner(n) == 46, 'a sum over teams and their threads')

  large = 0
  most = -1
  !$omp target parallel do num_threads(12) reduction(+: large) reduction(max: most) map(from: owner)
  do k = 2_8**40 + n, 2_8**40 + 1, -1
    owner(k - 2_8**40) = omp_get_num_threads()
    large = large + k
    most = max(most, real(k, 8))
  end do
  call check(all(owner == 12) .and. large == n * 2_8**40 + n * (n + 1) / 2, 'a long counter')
  call check(most == 2_8**40 + n, 'a maximum')

  sums = 0
  owner = 0
  !$omp target teams distribute parallel do collapse(2) reduction(+: sums) map(owner)
  do j = 1, 7
    do i = 1, 143
      owner(i + 143 * (j - 1)) = owner(i + 143 * (j - 1)) + 1
      sums = sums + [1, 2, 3]
    end do
  end do
  call check(all(owner == 1) .and. all(sums == [n, 2 * n, 3 * n]), 'an array''s sum')

  !$omp target teams distribute parallel do map(owner)
  do i = 1, sums(1) - n
    owner(i) = 0
  end do
  call check(all(owner == 1), 'a loop with no iteration')

  !$omp target map(from: count)
  !$omp parallel if(total < 0)
  count = omp_get_num_threads()
  !$omp end parallel
  !$omp end target
  call check(count == 1, 'a false condition')

  ! A region starts outside the host's team.
  !$omp parallel num_threads(3) private(total, lane)
  total = 0
  !$omp target teams distribute reduction(+: total)
  do i = 1, n
    total = total + 1
  end do
  !$omp target parallel num_threads(2) map(from: lane)
  if (omp_get_thread_num() == 1) lane = omp_get_level()
  !$omp end target parallel
  call check(total == n .and. lane == 1, 'regions in a host team')
  !$omp end parallel
end program
