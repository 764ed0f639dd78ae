// Thrust's sort and scan, and CUB's algorithms for a block and a device.
#include <algorithm>
#include <cub/cub.cuh>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include "../common.h"

__global__ void in_a_block(int *keys, int *sums, int *total) {
  typedef cub::BlockRadixSort<int, 128, 1> Sort;
  typedef cub::BlockScan<int, 128> Scan;
  typedef cub::BlockReduce<int, 128> Reduce;
  __shared__ Sort::TempStorage for_sort;
  __shared__ Scan::TempStorage for_scan;
  __shared__ Reduce::TempStorage for_sum;
  int own[] = {keys[threadIdx.x]};
  Sort(for_sort).Sort(own);
  keys[threadIdx.x] = own[0];
  Scan(for_scan).InclusiveSum(own[0], sums[threadIdx.x]);
  int sum = Reduce(for_sum).Sum(own[0]);
  if (threadIdx.x == 0) *total = sum;
}

int main(int argc, char **argv) {
  const int count = argc > 1 ? atoi(argv[1]) : 20000;
  auto numbers = noise<int>(count, 1000), sorted = numbers, sums = numbers;
  std::sort(sorted.begin(), sorted.end());
  std::partial_sum(sorted.begin(), sorted.end(), sums.begin());

  thrust::device_vector<int> copy(numbers.begin(), numbers.end());
  int *raw = thrust::raw_pointer_cast(copy.data()), *total = zeros<int>(1);
  thrust::sort(copy.begin(), copy.end());
  CHECK(to_host(raw, count) == sorted);
  size_t bytes;
  OK(cub::DeviceReduce::Sum(nullptr, bytes, raw, total, count));
  OK(cub::DeviceReduce::Sum(zeros<char>(bytes), bytes, raw, total, count));
  CHECK(to_host(total, 1)[0] == sums.back());
  thrust::inclusive_scan(copy.begin(), copy.end(), copy.begin());
  CHECK(to_host(raw, count) == sums);

  numbers.resize(128), sums.resize(128);
  int *keys = to_device(numbers);
  in_a_block<<<1, 128>>>(keys, raw, total);
  std::sort(numbers.begin(), numbers.end());
  std::partial_sum(numbers.begin(), numbers.end(), sums.begin());
  CHECK(to_host(keys, 128) == numbers && to_host(raw, 128) == sums &&
        to_host(total, 1)[0] == sums.back());
}
