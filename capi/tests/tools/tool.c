// An OMPT tool that prints a line for each event, without the addresses that differ between runs.
// TOOL_FORM is plain, emi or records.
#include "../check.h"
#include <omp-tools.h>
#include <string.h>

static const char *form;
static ompt_id_t next_id = 1000;
static __thread ompt_id_t region, operation;
static ompt_device_t *traced;
static ompt_function_lookup_t find;
#define ENTRY(name) ((name##_t)find(#name))

static const char *is_set(const void *address) { return address ? "set" : "null"; }

static void on_request(int device, ompt_buffer_t **buffer, size_t *size) {
  *buffer = malloc(*size = 3 * sizeof(ompt_record_ompt_t) + 5);
}

static void on_complete(int device, ompt_buffer_t *buffer, size_t size, ompt_buffer_cursor_t at,
                        int is_ours) {
  ompt_device_time_t now = ENTRY(ompt_get_device_time)(traced);
  for (int more = size > 0; more;
       more = ENTRY(ompt_advance_buffer_cursor)(traced, buffer, size, at, &at)) {
    ompt_record_ompt_t *it = ENTRY(ompt_get_record_ompt)(buffer, at);
    ompt_record_target_data_op_t *op = &it->record.target_data_op;
    CHECK(ENTRY(ompt_get_record_type)(buffer, at) == ompt_record_ompt && it->time <= now);
    if (it->type == ompt_callback_target) {
      CHECK(it->target_id == it->record.target.target_id);
      printf("target %d %d on %d\n", it->record.target.kind, it->record.target.endpoint,
             it->record.target.device_num);
    } else if (it->type == ompt_callback_target_data_op) {
      CHECK(it->time <= op->end_time && op->end_time <= now && op->codeptr_ra);
      printf("data %d: %s on %d, %s on %d, %zu bytes\n", op->optype, is_set(op->src_addr),
             op->src_device_num, op->optype == 1 ? "new" : is_set(op->dest_addr),
             op->dest_device_num, op->bytes);
    } else {
      CHECK(it->type == ompt_callback_target_submit && it->time <= it->record.target_kernel.end_time);
      printf("submit %d\n", it->record.target_kernel.requested_num_teams);
    }
  }
  if (is_ours) free(buffer);
}

static void on_initialize(int device, const char *type, ompt_device_t *handle,
                          ompt_function_lookup_t lookup, const char *documentation) {
  CHECK(*type && handle);
  printf("initialize %d\n", device);
  if (strcmp(form, "records") || device != 0) return;
  traced = handle, find = lookup;
  double (*wall_time)(ompt_device_t *, ompt_device_time_t) = ENTRY(ompt_translate_time);
  CHECK(wall_time(handle, 5000000000) - wall_time(handle, 0) > 4);
  CHECK(ENTRY(ompt_get_device_num_procs)(handle) > 0 && !find("ompt_nonsense"));
  CHECK(ENTRY(ompt_set_trace_native)(handle, 1, 0) == ompt_set_never);
  CHECK(ENTRY(ompt_set_trace_ompt)(handle, 1, ompt_callback_work) == ompt_set_never);
  CHECK(ENTRY(ompt_set_trace_ompt)(handle, 1, 0) == ompt_set_always);
  CHECK(ENTRY(ompt_start_trace)(handle, on_request, on_complete));
  CHECK(ENTRY(ompt_pause_trace)(handle, 1) && ENTRY(ompt_pause_trace)(handle, 0));
  CHECK(ENTRY(ompt_flush_trace)(handle));
}

static void on_finalize(int device) { printf("finalize %d\n", device); }
static void on_unload(int device, uint64_t image) { printf("unload %d\n", device); }

static void on_load(int device, const char *file, int64_t offset, void *address, size_t size,
                    void *host, void *there, uint64_t image) {
  CHECK(size > 4 && !memcmp(host, "\177ELF", 4));
  printf("load %d\n", device);
}

static void on_target(ompt_target_t kind, ompt_scope_endpoint_t end, int device, ompt_data_t *task,
                      ompt_id_t id, const void *code) {
  CHECK(code && (end == ompt_scope_begin ? id != region : id == region));
  region = id;
  printf("target %d %d on %d\n", kind, end, device);
}

static void on_data(ompt_id_t id, ompt_id_t own, ompt_target_data_op_t kind, void *from,
                    int from_device, void *to, int to_device, size_t size, const void *code) {
  CHECK(code);
  printf("data %d: %s on %d, %s on %d, %zu bytes\n", kind, is_set(from), from_device,
         kind == 1 ? "new" : is_set(to), to_device, size);
}

static void on_submit(ompt_id_t id, ompt_id_t own, unsigned teams) {
  CHECK(id == region);
  printf("submit %d\n", teams);
}

static void on_map(ompt_id_t id, unsigned count, void **hosts, void **theres, size_t *sizes,
                   unsigned *flags, const void *code) {
  CHECK(id == region && code);
  printf("map");
  for (unsigned i = 0; i < count; i++) printf(" %zu/%#x/%s", sizes[i], flags[i], is_set(theres[i]));
  puts("");
}

static void on_target_emi(ompt_target_t kind, ompt_scope_endpoint_t end, int device,
                          ompt_data_t *task, ompt_data_t *target_task, ompt_data_t *data,
                          const void *code) {
  CHECK(task);
  if (end == ompt_scope_begin) data->value = next_id++;
  on_target(kind, end, device, task, data->value, code);
}

static void pair(ompt_scope_endpoint_t end, ompt_id_t *own) {
  if (end == ompt_scope_begin) *own = operation = next_id++;
  CHECK(*own == operation);
  printf(end == ompt_scope_begin ? "begin " : "end ");
}

static void on_data_emi(ompt_scope_endpoint_t end, ompt_data_t *target_task, ompt_data_t *data,
                        ompt_id_t *own, ompt_target_data_op_t kind, void *from, int from_device,
                        void *to, int to_device, size_t size, const void *code) {
  CHECK(kind != ompt_target_data_alloc || !to == (end == ompt_scope_begin));
  pair(end, own);
  on_data(0, *own, kind, from, from_device, to, to_device, size, code);
}

static void on_submit_emi(ompt_scope_endpoint_t end, ompt_data_t *data, ompt_id_t *own,
                          unsigned teams) {
  pair(end, own);
  on_submit(data->value, *own, teams);
}

static void on_map_emi(ompt_data_t *data, unsigned count, void **hosts, void **theres,
                       size_t *sizes, unsigned *flags, const void *code) {
  on_map(data->value, count, hosts, theres, sizes, flags, code);
}

static int initialize(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
#define SET(event, function) set(ompt_callback_##event, (ompt_callback_t)function)
  SET(device_initialize, on_initialize), SET(device_finalize, on_finalize);
  SET(device_load, on_load), SET(device_unload, on_unload);
  if (!strcmp(form, "plain")) {
    SET(target, on_target), SET(target_data_op, on_data);
    SET(target_submit, on_submit), SET(target_map, on_map);
  } else if (!strcmp(form, "emi")) {
    SET(target_emi, on_target_emi), SET(target_data_op_emi, on_data_emi);
    SET(target_submit_emi, on_submit_emi), SET(target_map_emi, on_map_emi);
  }
  return 1;
}

static void finalize(ompt_data_t *data) { puts("done"); }

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t result = {initialize, finalize};
  return (form = getenv("TOOL_FORM")) ? &result : NULL;
}
