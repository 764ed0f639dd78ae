// Copies, mappings and images, each at once and on a queue.
#include "native.h"

static davit_queue queue;
static void finish(void) { OK(queue ? davit_queue_synchronize(queue) : DAVIT_OK); }

static void copies_reach_every_kind_of_memory(void) {
  short grid[4][5], column[4] = {0};
  for (int i = 0; i < 20; i++) grid[i / 5][i % 5] = i;
  void *a, *b, *c, *pinned;
  OK(davit_alloc(0, DAVIT_MEMORY_DEVICE, sizeof grid, &a));
  OK(davit_alloc(1, DAVIT_MEMORY_SHARED, sizeof grid, &b));
  OK(davit_alloc(2, DAVIT_MEMORY_HOST, sizeof grid, &c));
  OK(davit_pin(0, grid, sizeof grid, &pinned));
  OK(davit_copy(0, a, DAVIT_HOST, pinned, sizeof grid, queue));
  OK(davit_copy(1, b, 0, a, sizeof grid, queue));
  OK(davit_fill(1, b, 0xff, sizeof *grid, queue));
  OK(davit_copy(2, c, 1, b, sizeof grid, queue));
  size_t count = 4, packed = sizeof *column, row = sizeof *grid;
  OK(davit_copy_strided(DAVIT_HOST, column, &packed, 2, (short *)c + 2, &row, 2, 1, &count, queue));
  finish();
  CHECK(column[0] == -1 && column[1] == 7 && column[3] == 17);
  OK(davit_unpin(0, grid));
  EXPECT(DAVIT_ERROR_INVALID, davit_unpin(0, grid));
  OK(davit_free(0, a) || davit_free(1, b) || davit_free(2, c) || davit_free(2, NULL));
}

// Copies of these sizes are shared among threads, and the larger bypass the cache.
static void large_copies_keep_every_byte(void) {
  for (size_t size = 9000001; size < 50000000; size += 31000000) {
    unsigned char *sent = malloc(size), *back = calloc(size + 8, 1), *there;
    for (size_t i = 0; i < size; i++) sent[i] = i % 251 + 1;
    OK(davit_alloc(0, DAVIT_MEMORY_DEVICE, size + 9, (void **)&there));
    OK(davit_copy(0, there + 3, DAVIT_HOST, sent, size, queue));
    OK(davit_copy(0, there + 9, 0, there + 3, size, queue));
    OK(davit_copy(DAVIT_HOST, back + 7, 0, there + 9, size, queue));
    finish();
    CHECK(!memcmp(sent, back + 7, size) && !back[6] && !back[size + 7]);
    OK(davit_free(0, there));
    free(sent), free(back);
  }
}

static void add_references(const davit_mapping *mapping, void *total) {
  *(size_t *)total += mapping->size * mapping->references;
}

static void pointers_are_attached_singly_or_in_a_batch(void) {
  int first[2] = {0, 10}, second[2] = {0, 20}, *pointer = first;
  void *address = NULL, *expected;
  size_t total = 0;
  davit_arg arg = davit_arg_mapped(&pointer);
  davit_item items[] = {
      {sizeof *items, &pointer, sizeof pointer, DAVIT_MAP_TO | DAVIT_MAP_FROM},
      {sizeof *items, first, sizeof first, DAVIT_MAP_TO | DAVIT_MAP_FROM, (void **)&pointer,
       &address},
  };
  OK(davit_batch(0, DAVIT_OP_MAP, items, 2, queue));
  OK(davit_launch(probe(0, "follow"), NULL, &arg, 1, queue));
  OK(davit_map(0, first, sizeof first, 0, queue));
  finish();
  OK(davit_translate(0, first, &expected));
  OK(davit_list_mappings(0, add_references, &total));
  CHECK(first[1] == 10 && address == expected && total == sizeof pointer + 2 * sizeof first);

  pointer = second;
  OK(davit_map(0, second, sizeof second, DAVIT_MAP_TO, queue));
  OK(davit_attach(0, (void **)&pointer, queue));
  OK(davit_launch(probe(0, "follow"), NULL, &arg, 1, queue));
  OK(davit_update(0, &second[1], sizeof *second, DAVIT_MAP_FROM, queue));
  OK(davit_unmap(0, second, sizeof second, DAVIT_MAP_DELETE, queue));
  OK(davit_unmap(0, first, sizeof first, 0, queue));
  OK(davit_batch(0, DAVIT_OP_UNMAP, items, 2, queue));
  finish();
  CHECK(first[1] == 11 && second[1] == 21 && pointer == second && !address);
}

static void arguments_follow_the_calling_convention(void) {
  double sum = 0;
  davit_shape shape = {.struct_size = sizeof shape, .teams = {1}};
  davit_arg one = davit_arg_int(1);
  davit_arg args[] = {davit_arg_pointer(&sum),
                      one,
                      davit_arg_float(0.5),
                      davit_arg_int(-100),
                      davit_arg_double(0.25),
                      one,
                      one,
                      one,
                      one,
                      davit_arg_float(1000)};
  OK(davit_launch(probe(0, "mix"), &shape, args, 10, queue));
  finish();
  CHECK(sum == 905.75);
}

static void find_counter(const davit_entry *entry, void *found) {
  *(int *)found +=
      !strcmp(entry->name, "counter") && entry->size == sizeof(long) && !entry->is_kernel;
  *(int *)found += !strcmp(entry->name, "count") && entry->is_kernel;
}

static void an_image_from_memory_has_its_own_globals(const char *path) {
  static char bytes[1 << 20];
  size_t size = fread(bytes, 1, sizeof bytes, fopen(path, "r")), global_size;
  davit_image image;
  davit_kernel count;
  void *global;
  long value;
  int found = 0;
  EXPECT(DAVIT_ERROR_BAD_IMAGE, davit_image_load(0, bytes, size / 2, &image));
  OK(davit_image_load(0, bytes, size, &image));
  memset(bytes, 0, size);
  OK(davit_image_entries(image, find_counter, &found));
  OK(davit_image_kernel(image, "count", &count));
  OK(davit_image_global(image, "counter", &global, &global_size));
  OK(davit_launch(count, NULL, NULL, 0, queue));
  OK(davit_launch(probe(0, "count"), NULL, NULL, 0, queue));
  OK(davit_copy(DAVIT_HOST, &value, 0, global, global_size, queue));
  finish();
  CHECK(found == 2 && value == 41);
  OK(davit_image_unload(image));
}

static void statistics_count_bytes(void) {
  char data[100] = "";
  davit_statistics before = {sizeof before}, after = {sizeof after};
  OK(davit_device_statistics(0, &before));
  OK(davit_map(0, data, 100, DAVIT_MAP_TO, queue));
  OK(davit_update(0, data, 30, DAVIT_MAP_FROM, queue));
  finish();
  OK(davit_device_statistics(0, &after));
  CHECK(after.bytes_in - before.bytes_in == 100 && after.bytes_out - before.bytes_out == 30);
  CHECK(after.mappings == 1 && after.mapped_bytes == 100 && after.reserved_bytes >= 100);
  OK(davit_unmap(0, data, 100, 0, NULL));
}

int main(int argc, char **argv) {
  load_probes(argv);
  for (int pass = 0; pass < 2; pass++) {
    if (pass) OK(davit_queue_of_thread(0, &queue));
    copies_reach_every_kind_of_memory();
    large_copies_keep_every_byte();
    pointers_are_attached_singly_or_in_a_batch();
    arguments_follow_the_calling_convention();
    an_image_from_memory_has_its_own_globals(argv[1]);
    statistics_count_bytes();
  }
}
