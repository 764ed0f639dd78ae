// Cooperative groups: blocks, tiles of a warp, and the indices of the grid.
#pragma once
#include "detail/common.h"

#ifdef DAVIT_HAS_KERNELS
namespace cooperative_groups {

// A block, or an aligned run of lanes in a warp.
class thread_group {
  // Zero for a block.
  unsigned lanes;

protected:
  __device__ unsigned first_lane() const { return __lane_id() & -lanes; }
  __device__ unsigned mask() const { return ~0u >> (32 - lanes) << first_lane(); }

public:
  __device__ explicit thread_group(unsigned lanes) : lanes(lanes) {}
  __device__ unsigned size() const { return lanes ? lanes : blockDim.x * blockDim.y * blockDim.z; }
  __device__ unsigned num_threads() const { return size(); }
  __device__ unsigned thread_rank() const { return __davit_thread() & (lanes - 1); }
  __device__ void sync() const { lanes ? __syncwarp(mask()) : __syncthreads(); }
};

struct thread_block : thread_group {
  __device__ thread_block() : thread_group(0) {}
  static __device__ dim3 group_index() { return blockIdx; }
  static __device__ dim3 thread_index() { return threadIdx; }
  static __device__ dim3 group_dim() { return blockDim; }
  static __device__ dim3 dim_threads() { return blockDim; }
};

template <unsigned N, class Parent = void> class thread_block_tile;

template <unsigned N> class thread_block_tile<N, void> : public thread_group {
  static_assert(N <= 32 && (N & (N - 1)) == 0, "Davit's tiles have 1, 2, 4, 8, 16 or 32 threads");
  unsigned parent_size, parent_rank;

public:
  __device__ explicit thread_block_tile(const thread_group &parent)
      : thread_group(N), parent_size(parent.size()), parent_rank(parent.thread_rank()) {}
  static __device__ constexpr unsigned size() { return N; }
  static __device__ constexpr unsigned num_threads() { return N; }
  __device__ unsigned meta_group_rank() const { return parent_rank / N; }
  __device__ unsigned meta_group_size() const { return (parent_size + N - 1) / N; }
  template <class T> __device__ T shfl(T value, int rank) const {
    return __shfl_sync(mask(), value, rank, N);
  }
  template <class T> __device__ T shfl_up(T value, unsigned by) const {
    return __shfl_up_sync(mask(), value, by, N);
  }
  template <class T> __device__ T shfl_down(T value, unsigned by) const {
    return __shfl_down_sync(mask(), value, by, N);
  }
  template <class T> __device__ T shfl_xor(T value, unsigned by) const {
    return __shfl_xor_sync(mask(), value, by, N);
  }
  __device__ unsigned ballot(int vote) const { return __ballot_sync(mask(), vote) >> first_lane(); }
  __device__ int any(int vote) const { return __any_sync(mask(), vote); }
  __device__ int all(int vote) const { return __all_sync(mask(), vote); }
};

template <unsigned N, class Parent> class thread_block_tile : public thread_block_tile<N> {
public:
  using thread_block_tile<N>::thread_block_tile;
};

// The lanes that were active where it was made.
class coalesced_group {
  unsigned lanes = __activemask();

public:
  __device__ unsigned size() const { return __popc(lanes); }
  __device__ unsigned num_threads() const { return size(); }
  __device__ unsigned thread_rank() const { return __popc(lanes & ((1u << __lane_id()) - 1)); }
  __device__ void sync() const { __syncwarp(lanes); }
  template <class T> __device__ T shfl(T value, unsigned rank) const {
    return __shfl_sync(lanes, value, __fns(lanes, 0, rank % size() + 1));
  }
  template <class T> __device__ T shfl_up(T value, unsigned by) const {
    return shfl(value, thread_rank() >= by ? thread_rank() - by : thread_rank());
  }
  template <class T> __device__ T shfl_down(T value, unsigned by) const {
    return shfl(value, thread_rank() + by < size() ? thread_rank() + by : thread_rank());
  }
  __device__ int any(int vote) const { return __any_sync(lanes, vote); }
  __device__ int all(int vote) const { return __all_sync(lanes, vote); }
};

struct grid_group {
  static __device__ uint64_t num_blocks() { return (uint64_t)gridDim.x * gridDim.y * gridDim.z; }
  static __device__ uint64_t block_rank() {
    return blockIdx.x + gridDim.x * (blockIdx.y + (uint64_t)gridDim.y * blockIdx.z);
  }
  static __device__ uint64_t size() { return num_blocks() * thread_block().size(); }
  static __device__ uint64_t num_threads() { return size(); }
  static __device__ uint64_t thread_rank() {
    return block_rank() * thread_block().size() + __davit_thread();
  }
  static __device__ bool is_valid() { return true; }
#ifdef DAVIT_ON_GPU
  static __device__ void sync()
      __attribute__((unavailable("Davit has a grid's barrier only for the CPU; use two kernels")));
#else
  static __device__ void sync() {
    __syncthreads();
    if (__davit_thread() == 0) __davit_cpu_service(__davit_grid_barrier, 0);
    __syncthreads();
  }
#endif
};

DAVIT_DEVICE thread_block this_thread_block() { return {}; }
DAVIT_DEVICE coalesced_group coalesced_threads() { return {}; }
DAVIT_DEVICE grid_group this_grid() { return {}; }
DAVIT_DEVICE thread_group tiled_partition(const thread_group &, unsigned lanes) {
  return thread_group(lanes);
}
template <unsigned N, class Parent>
DAVIT_DEVICE thread_block_tile<N, Parent> tiled_partition(const Parent &parent) {
  return thread_block_tile<N, Parent>(parent);
}
template <class Group> DAVIT_DEVICE void sync(const Group &group) { group.sync(); }

} // namespace cooperative_groups
#endif
