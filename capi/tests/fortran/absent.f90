! A mistake, for the message that it gets.
program absent
  implicit none
  real, allocatable :: pressure(:)
  allocate(pressure(10))
  !$omp target map(present, to: pressure)
  pressure(1) = 1
  !$omp end target
end program
