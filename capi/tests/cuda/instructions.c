// instructions TABLE: runs each row of instructions.txt through the driver, and checks its result. The
// driver may be the test double, which tests the translator, or a real one, which tests the table.
#define _GNU_SOURCE
#include "driver.h"
#include <stdint.h>
#include <string.h>

enum { THREADS = 64, CHECKED = 37, MOST_ROWS = 1024 };

// A thread's inputs, its result and its scratch memory.
typedef struct {
  uint64_t inputs[4], result, unused, memory[2];
} Slot;

typedef struct {
  char *code;
  uint64_t inputs[4], wanted;
} Row;

static const char HEADER[] =
    ".version 8.0\n.target sm_90\n.address_size 64\n"
    ".global .align 4 .u32 numbers[2][2] = {{1, 2}, {3, 4}};\n"
    ".global .align 8 .u64 pointer = generic(numbers)+8;\n"
    ".const .f32 real = 1.5;\n"
    ".shared .align 16 .b8 tile[512];\n"
    ".extern .shared .align 16 .b8 dynamic[];\n"
    ".func (.param .b32 result) twice(.param .b32 x) {\n"
    ".reg .b32 r; ld.param.b32 r, [x]; add.s32 r, r, r; st.param.b32 [result], r; ret;\n}\n";

static void write_kernel(FILE *ptx, int number, const char *code) {
  fprintf(ptx, ".visible .entry row%d(.param .u64 slots) {\n", number);
  fputs(".reg .b64 m, d64, t64; .reg .b32 d32, t32, lane, tid; .reg .b16 d16; .reg .pred dp, qp;\n"
        "mov.u32 lane, %laneid; mov.u32 tid, %tid.x; mov.u32 t32, %ctaid.x;\n"
        "mad.lo.u32 t32, t32, 64, tid; ld.param.u64 m, [slots]; mad.wide.u32 m, t32, 64, m;\n"
        "mov.b64 d64, 0; mov.b32 d32, 0; mov.b16 d16, 0; mov.pred dp, 0; mov.pred qp, 0;\n",
        ptx);
  for (int i = 0; i < 4; i++)
    fprintf(ptx,
            ".reg .b64 %1$c64; .reg .b32 %1$c32; .reg .b16 %1$c16; .reg .pred %1$cp;\n"
            "ld.u64 %1$c64, [m+%2$d]; ld.u32 %1$c32, [m+%2$d]; ld.u16 %1$c16, [m+%2$d];\n"
            "setp.ne.u64 %1$cp, %1$c64, 0;\n",
            "abce"[i], 8 * i);
  fprintf(ptx, "add.u64 m, m, 48; st.v2.u64 [m], {a64, b64};\n%s\n", code);
  fputs("cvt.u64.u32 t64, d32; or.b64 d64, d64, t64; cvt.u64.u16 t64, d16; or.b64 d64, d64, t64;\n"
        "@dp or.b64 d64, d64, 1; @qp or.b64 d64, d64, 0x100000000; st.u64 [m+-16], d64; ret;\n}\n",
        ptx);
}

// An integer, or a number that ends in F or D for its bits in single or double precision.
static uint64_t bits_of(const char *text) {
  union { uint64_t bits; float single; double wide; } it = {0};
  switch (text[strlen(text) - 1]) {
  case 'F': return it.single = strtof(text, NULL), it.bits;
  case 'D': return it.wide = strtod(text, NULL), it.bits;
  default: return strtoull(text, NULL, 0);
  }
}

static Row parse(char *line) {
  char *arrow = strstr(line, " => "), *values = strrchr(line, '#');
  CHECK(arrow && values);
  *arrow = *values = 0;
  Row row = {strdup(line), .wanted = bits_of(strtok(arrow + 4, "\n"))};
  uint64_t *input = row.inputs;
  for (char *word = strtok(values + 1, " "); word; word = strtok(NULL, " ")) *input++ = bits_of(word);
  return row;
}

static void run(void *module, int number, Slot *slots, long blocks) {
  char name[16];
  void *kernel;
  sprintf(name, "row%d", number);
  DRIVER(cuModuleGetFunction, &kernel, module, name);
  DRIVER(cuLaunchKernel, kernel, blocks, 1, 1, THREADS, 1, 1L, 256L, NULL, (void *[]){&slots}, NULL);
  DRIVER(cuStreamSynchronize, NULL);
}

int main(int argc, char **argv) {
  static Row rows[MOST_ROWS];
  char line[1024], *text;
  size_t size;
  int count = 0, wrong = 0;
  FILE *table = fopen(argv[1], "r"), *ptx = open_memstream(&text, &size);
  CHECK(table);
  fputs(HEADER, ptx);
  while (fgets(line, sizeof line, table)) {
    if (line[0] == '\n' || line[0] == '/') continue;
    CHECK(count < MOST_ROWS);
    rows[count] = parse(line);
    write_kernel(ptx, count, rows[count].code), count++;
  }
  fclose(ptx);

  void *context, *module;
  Slot *slots;
  DRIVER(cuInit, 0);
  DRIVER(cuDevicePrimaryCtxRetain, &context, 0);
  DRIVER(cuCtxSetCurrent, context);
  DRIVER(cuModuleLoadDataEx, &module, text, 0, NULL, NULL);
  DRIVER(cuMemAllocManaged, &slots, THREADS * sizeof *slots, 1);
  for (int i = 0; i < count; i++) {
    for (int t = 0; t < THREADS; t++) memcpy(slots[t].inputs, rows[i].inputs, sizeof rows->inputs);
    run(module, i, slots, 1);
    if (slots[CHECKED].result == rows[i].wanted) continue;
    printf("%s gives %#lx, not %#lx\n", rows[i].code, slots[CHECKED].result, rows[i].wanted), wrong++;
  }
  printf("%d of %d rows are wrong\n", wrong, count);
  return wrong > 0;
}
