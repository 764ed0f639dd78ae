! A missing update each way, and a race. The test has the numbers of these lines.
program mistakes
  use checks
  real, allocatable :: other(:), field(:)
  real, save :: total(1)
  integer :: i
  call insist_on_a_device()
  allocate(field(100), source=0.)
  total = 0
  !$omp target enter data map(to: field)
  field(3) = 4
  !$omp target teams distribute parallel do
  do i = 1, 100
    field(i) = field(i) + 1
    total(1) = real(i)
  end do
  print *, field(5)
end program
