// Launches: checked, traced in a form that does not depend on addresses, and run.
#include "double.h"

// A kernel is loaded at its first use, which waits for the context's work.
static CUfunction loaded(CUfunction function) {
  if (!((CUfunction)live(function, FUNCTION))->is_loaded) finish_context();
  return function->is_loaded = true, function;
}

// The threads whose registers fit. Each quarter of a multiprocessor has 16,384, and a thread gets
// them in eights.
static int threads_that_fit(CUfunction function) {
  return 16384 / (32 * ((function->registers + 7) / 8 * 8 ?: 8)) * 4 * 32;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  ENTER(IN_CONTEXT);
  int most = threads_that_fit(loaded(function));
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
               ? (most < function->max_threads ? most : function->max_threads)
           : attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
               ? function->max_dynamic_shared
           : attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES ? function->static_shared
                                                              : 0;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER(IN_CONTEXT);
  size_t room = SHARED_LIMIT - ((CUfunction)live(function, FUNCTION))->static_shared;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || (size_t)value > room)
    return CUDA_ERROR_INVALID_VALUE;
  return function->max_dynamic_shared = value, CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
  ENTER(IN_CONTEXT);
  if (setting("DOUBLE_BEFORE_12_4", 0)) return CUDA_ERROR_NOT_SUPPORTED;
  if (index >= (size_t)((CUfunction)live(function, FUNCTION))->count)
    return CUDA_ERROR_INVALID_VALUE;
  return *offset = function->offsets[index], *size = function->sizes[index], CUDA_SUCCESS;
}

static uint64_t word(const Launch *launch, int index) {
  uint64_t value = 0;
  int size = launch->function->sizes[index];
  memcpy(&value, launch->arguments + launch->function->offsets[index], size < 8 ? size : 8);
  return value;
}

static const void *global(CUmodule module, const char *prefix, const char *suffix) {
  char name[1024];
  snprintf(name, sizeof name, "%s%s", prefix, suffix);
  Object *found = find_global(module, name);
  return found ? found->begin : NULL;
}

// The launch environment: two counters that must be zero, and room for the teams' results.
static void trace_reduction(const uint64_t *record, const uint32_t *configuration) {
  if (!memory_at(record, 16) || !memory_at((void *)record[1], configuration[5] * configuration[6]))
    forbidden("a reduction has no buffer");
  trace(" reduction(%lx)", record[0]);
}

static void trace_environment(CUmodule module) {
  const uint32_t *it = global(module, "__omp_rtl_device_environment", "");
  if (!it) return;
  const uint64_t *wide = (const uint64_t *)it, *table = (const uint64_t *)wide[3];
  trace(" | debug %u, device %u of %u, shared %u, clock %lu, parallelism %lu, indirect", it[0],
        it[2], it[1], it[3], wide[2], wide[5]);
  if (wide[4] && !memory_at(table, 16 * wide[4])) forbidden("the indirect table is not the GPU's");
  for (size_t i = 0; i < wide[4]; i++)
    trace(" %lx=%s", table[2 * i], function_name(module, table[2 * i + 1]));
}

static void trace_launch(const Launch *launch) {
  CUfunction function = launch->function;
  const unsigned *shape = launch->shape;
  const uint32_t *configuration = global(function->module, function->name, "_kernel_environment");
  trace("launch %s mode %d, %ux%ux%u of %ux%ux%u, shared %u:", function->name,
        configuration ? configuration[0] >> 16 & 0xff : 0, shape[0], shape[1], shape[2], shape[3],
        shape[4], shape[5], shape[6]);
  for (int i = 0; i < function->count; i++) {
    uint64_t value = word(launch, i);
    if (i == 0 && configuration && configuration[5] && configuration[6])
      trace_reduction((uint64_t *)value, configuration);
    else if (function->sizes[i] == 8 && memory_with((void *)value))
      trace(" memory");
    else
      for (int byte = 0; byte < function->sizes[i]; byte++)
        trace("%s%02hhx", byte ? "" : " ", launch->arguments[function->offsets[i] + byte]);
  }
  if (!strncmp(function->name, "nvptx$device$", 13)) {
    const char *array = function->name[13] == 'i' ? "__init_array" : "__fini_array";
    const uint64_t *const *first = global(function->module, array, "_start");
    const uint64_t *const *end = global(function->module, array, "_end");
    if (!memory_at(*first, 8 * (*end - *first))) forbidden("%s is not the GPU's", array);
    for (const uint64_t *it = *first; it < *end; it++)
      trace(" %s", function_name(function->module, *it));
  } else {
    trace_environment(function->module);
  }
  trace("\n");
}

static void run(Step *step, CUcontext context) {
  Launch *launch = (Launch *)step;
  pthread_mutex_lock(&lock);
  live(launch->function, FUNCTION);
  trace_launch(launch);
  flush_printf();
  pthread_mutex_unlock(&lock);
  CUresult fault = run_grid(launch, context);
  pthread_mutex_lock(&lock);
  context->fault = context->fault ?: fault;
  pthread_mutex_unlock(&lock);
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream,
                        void **parameters, void **extra) {
  ENTER(IN_CONTEXT);
  if (loaded(function)->object.context != current) forbidden("the kernel is another's");
  if (!gx || !gy || !gz || gx > INT32_MAX || gy > 65535 || gz > 65535 || !bx || !by || !bz ||
      bz > 64 || (uint64_t)bx * by * bz > (uint64_t)function->max_threads ||
      shared > (unsigned)function->max_dynamic_shared)
    return CUDA_ERROR_INVALID_VALUE;
  if (bx * by * bz > (unsigned)threads_that_fit(function))
    return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  if (parameters && extra) forbidden("the arguments are given twice");
  Launch *launch = malloc(sizeof *launch);
  *launch = (Launch){.step.run = run, function, {gx, gy, gz, bx, by, bz, shared}};
  int last = function->count - 1;
  size_t wanted = last < 0 ? 0 : function->offsets[last] + function->sizes[last], given = 0;
  const void *buffer = NULL;
  for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) given = *(size_t *)extra[1];
  }
  if (!parameters && given != wanted)
    forbidden("%s takes %zu bytes, not %zu", function->name, wanted, given);
  if (buffer) memcpy(launch->arguments, buffer, given);
  for (int i = 0; parameters && i <= last; i++)
    memcpy(launch->arguments + function->offsets[i], parameters[i], function->sizes[i]);
  add_step(stream, &launch->step);
  return CUDA_SUCCESS;
}
