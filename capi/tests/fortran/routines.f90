! The device routines of omp_lib, device addresses, and deferred regions.
program routines
  use checks
  use iso_c_binding
  implicit none
  integer(c_size_t), parameter :: zero = 0, bytes = 32
  integer, target :: values(8), back(8)
  integer, pointer :: there(:)
  type(c_ptr) :: block, inside
  integer :: i, host
  call insist_on_a_device()
  host = omp_get_initial_device()
  call check(omp_get_num_devices() == 2 .and. host == 2 .and. omp_is_initial_device(), 'the devices')

  values = [(i, i = 1, 8)]
  block = omp_target_alloc(bytes, 1)
  call check(omp_target_memcpy(block, c_loc(values), bytes, zero, zero, 1, host) == 0, 'a copy in')
  call c_f_pointer(block, there, [8])
  !$omp target has_device_addr(there) device(1)
  there(8) = there(1) + there(2)
  !$omp end target
  call check(omp_target_memcpy(c_loc(back), block, bytes, zero, zero, host, 1) == 0, 'a copy out')
  call check(back(8) == 3 .and. values(8) == 8, 'a device address')

  call check(omp_target_is_present(c_loc(values), 1) == 0, 'not present')
  call check(omp_target_associate_ptr(c_loc(values), block, bytes, zero, 1) == 0, 'associate')
  call check(c_associated(omp_get_mapped_ptr(c_loc(values), 1), block), 'the mapped pointer')
  call omp_set_default_device(1)
  !$omp target data use_device_addr(values) map(values)
  inside = c_loc(values)
  !$omp end target data
  call check(c_associated(inside, block), 'use_device_addr')
  call check(omp_target_disassociate_ptr(c_loc(values), 1) == 0, 'disassociate')
  call omp_target_free(block, 1)

  !$omp target map(values) depend(out: values) nowait
  values(1) = 20
  !$omp end target
  !$omp target map(values) depend(inout: values) nowait
  values(1) = values(1) + 1
  !$omp end target
  !$omp taskwait
  call check(values(1) == 21, 'dependences')

  !$omp target
  print '(a, i0)', 'from device ', omp_get_device_num()
  flush(6)
  !$omp end target
end program
