// What a kernel's code calls, other than to wait: the check of each access, and the functions that the
// driver links into a module.
#include "threads.h"
#include <time.h>

static bool holds(Range range, const char *address, size_t size) {
  size_t offset = address - range.begin;
  return offset < range.size && size <= range.size - offset;
}

static Range shared_memory(const Thread *thread) {
  size_t size = thread->grid->launch->function->shared_size + thread->dynamic_smem_size;
  return (Range){thread->shared, size};
}

uint32_t ptx_space(Thread *thread, const char *address) {
  if (holds(shared_memory(thread), address, 1)) return 1;
  return holds((Range){thread->stack, STACK}, address, 1) ? 2 : 0;
}

// The memory around this address that a GPU could touch, which may be none.
static Range reachable(Grid *grid, const char *address) {
  CUfunction function = grid->launch->function;
  Range arguments = {grid->launch->arguments, sizeof grid->launch->arguments};
  if (holds(arguments, address, 1)) return arguments;
  Range page = {address - (uintptr_t)address % 4096, 4096}, found = {0};
  if (is_in_module(function->module, address)) return page;
  pthread_mutex_lock(&lock);
  Object *it = memory_with(address);
  bool is_another_s = it && it->kind == DEVICE && it->context != grid->context;
  if (it && (!is_another_s || grid->context->reaches[it->context->device]))
    found = (Range){it->begin, it->size};
  pthread_mutex_unlock(&lock);
  return !it && page.begin && setting("DOUBLE_REACHES_HOST", 0) ? page : found;
}

void ptx_access(Thread *thread, const char *address, uint32_t size) {
  Grid *grid = thread->grid;
  if ((uintptr_t)address % size) fail(thread, CUDA_ERROR_MISALIGNED_ADDRESS);
  if (ptx_space(thread, address)) return;
  for (int i = 0; i < 8; i++)
    if (holds(grid->known[i], address, size)) return;
  if (!holds(grid->known[grid->next_known++ % 8] = reachable(grid, address), address, size))
    fail(thread, CUDA_ERROR_ILLEGAL_ADDRESS);
}

void ptx_trap(Thread *thread) { fail(thread, CUDA_ERROR_LAUNCH_FAILED); }

void ptx_poll(Thread *thread);

uint64_t ptx_clock(Thread *thread) {
  struct timespec now;
  ptx_poll(thread);
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000UL + now.tv_nsec;
}

#define ARGUMENT(type, index) (*(type *)arguments[index])

void ptx_extern_malloc(Thread *thread, void **arguments) {
  pthread_mutex_lock(&lock);
  ARGUMENT(void *, 0) = allocate_in_kernel(thread->grid->context, ARGUMENT(size_t, 1));
  pthread_mutex_unlock(&lock);
}

void ptx_extern_free(Thread *thread, void **arguments) {
  pthread_mutex_lock(&lock);
  free_in_kernel(ARGUMENT(void *, 0));
  pthread_mutex_unlock(&lock);
  memset(thread->grid->known, 0, sizeof thread->grid->known);
}

void ptx_extern___assertfail(Thread *thread, void **arguments) {
  fprintf(stderr, "%s:%u: %s: Assertion `%s` failed.\n", ARGUMENT(char *, 1), ARGUMENT(unsigned, 2),
          ARGUMENT(char *, 3), ARGUMENT(char *, 0));
  fail(thread, CUDA_ERROR_ASSERT);
}

// What kernels have printed. As on a GPU, it appears only when the host waits or launches.
static FILE *output;
static char *printed;
static size_t printed_size;

void flush_printf(void) {
  if (!output) return;
  fclose(output), output = NULL;
  fwrite(printed, 1, printed_size, stdout), fflush(stdout), free(printed);
}

// The values are packed, each at a multiple of its size. The result is their number.
void ptx_extern_vprintf(Thread *thread, void **arguments) {
  const char *format = ARGUMENT(char *, 1), *values = ARGUMENT(char *, 2);
  size_t offset = 0;
  int count = 0;
  pthread_mutex_lock(&lock);
  output = output ?: open_memstream(&printed, &printed_size);
  for (size_t length; *format; format += length) {
    if (*format != '%' || format[1] == '%') {
      fputc(*format, output), length = *format == '%' ? 2 : 1;
      continue;
    }
    length = 2 + strspn(format + 1, "-+ #0123456789.hlzjt");
    char kind = format[length - 1], *one = strndupa(format, length);
    if (!kind || !strchr("diouxXcspfFeEgGaA", kind)) forbidden("the double cannot print %s", one);
    bool is_real = strchr("fFeEgGaA", kind);
    size_t size = is_real || strpbrk(one, "lzjtsp") ? 8 : 4;
    union { uint64_t word; double real; } value = {0};
    offset = (offset + size - 1) / size * size;
    memcpy(&value, values + offset, size), offset += size, count++;
    is_real ? fprintf(output, one, value.real) : fprintf(output, one, value.word);
  }
  pthread_mutex_unlock(&lock);
  ARGUMENT(int, 0) = count;
}
