! What the Fortran tests share. Each starts by making sure that its regions run on a device.
module checks
  use omp_lib
  implicit none
contains
  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (.not. holds) error stop what
  end subroutine

  subroutine insist_on_a_device()
    logical :: on_host
    integer :: device
    on_host = .true.
    !$omp target map(from: on_host, device) device(1)
    on_host = omp_is_initial_device()
    device = omp_get_device_num()
    !$omp end target
    call check(.not. on_host .and. device == 1, 'the region ran on device 1')
  end subroutine
end module
