// What an OMPT tool stores when a device memory routine begins is there when it ends, and no later.
#include "check.h"
#include <omp-tools.h>
#include <omp.h>

static _Thread_local uint64_t stored, ends;

static void on_operation(ompt_scope_endpoint_t endpoint, ompt_data_t *task, ompt_data_t *data,
                         ompt_id_t *id, ompt_target_data_op_t kind, void *from, int from_device,
                         void *to, int to_device, size_t size, const void *code) {
  CHECK(data->value == (endpoint == ompt_scope_begin ? 0 : stored));
  if (endpoint == ompt_scope_begin) data->value = ++stored;
  ends += endpoint == ompt_scope_end;
}

static int start(ompt_function_lookup_t find, int host, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)find("ompt_set_callback");
  return set(ompt_callback_target_data_op_emi, (ompt_callback_t)on_operation), 1;
}

static void stop(ompt_data_t *data) {}

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t tool = {start, stop};
  return &tool;
}

int main(void) {
#pragma omp target
  {}
#pragma omp parallel num_threads(3)
  {
    int value = 1, host = omp_get_initial_device(), *there = omp_target_alloc(sizeof value, 0);
    CHECK(!omp_target_memcpy(there, &value, sizeof value, 0, 0, 0, host));
    CHECK(!omp_target_memcpy(&value, there, sizeof value, 0, 0, host, 0));
    omp_target_free(there, 0);
    CHECK(ends == 4);
  }
}
