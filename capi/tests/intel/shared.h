// What entries report about their device.
struct facts {
  int device, physical, process, main_has_run, cores, core;
  size_t stack, sleeps;
  char variables[4][16], folder[64];
};

struct team {
  int size, most, dynamic, nested, chunk;
  omp_sched_t kind;
};
