! A loop is shared among teams however few they are, and whether or not their number is a constant.
program teams
  use checks
  implicit none
  integer :: visits(101), i, count
  call insist_on_a_device()
  visits = 0
  !$omp target teams distribute parallel do num_teams(1)
  do i = 1, size(visits)
    visits(i) = visits(i) + 1
  end do
  !$omp target teams distribute num_teams(1)
  do i = 1, size(visits)
    visits(i) = visits(i) + 1
  end do
  call check(all(visits == 2), 'one team')

  do count = 1, 3
    !$omp target teams distribute parallel do num_teams(count)
    do i = 1, size(visits)
      visits(i) = visits(i) + 1
    end do
    !$omp target teams distribute num_teams(count)
    do i = 1, size(visits)
      visits(i) = visits(i) + 1
    end do
  end do
  call check(all(visits == 8), 'a number of teams that is known only at run time')
end program
