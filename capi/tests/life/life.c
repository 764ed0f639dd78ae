// What processes do to a runtime.
//
//   life SCENE [COUNT]
//
// The library half is a plug-in that offloads.
#define _GNU_SOURCE
#include "../check.h"
#include <omp.h>

#ifdef LIBRARY
int ticket = 10;
#pragma omp declare target(ticket)

int next_ticket(void) {
  int on_host = 1, seen;
#pragma omp target map(from : on_host, seen)
  on_host = omp_is_initial_device(), seen = ++ticket;
  return on_host ? -1 : seen;
}

__attribute__((destructor)) static void last(void) { CHECK(next_ticket() > 10); }
#else
#include <davit.h>
#include <dirent.h>
#include <dlfcn.h>
#include <fenv.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

static long count = 1;
static char plug_in[4096];
static atomic_int is_over;
static atomic_long rounds;

static void offload(void) {
  int data[64], on_host = 1;
  for (int i = 0; i < 64; i++) data[i] = i;
#pragma omp target map(data) map(from : on_host)
  {
    on_host = omp_is_initial_device();
    for (int i = 0; i < 64; i++) data[i] *= 2;
  }
  CHECK(!on_host && data[63] == 126);
}

static void offload_later(void) {
  int on_host = 1;
#pragma omp target map(from : on_host) nowait
  on_host = omp_is_initial_device();
#pragma omp taskwait
  CHECK(!on_host);
}

static void use_a_queue(void) {
  char seen[8] = "";
  void *there;
  davit_queue queue;
  CHECK(!davit_queue_create(0, &queue) && !davit_alloc(0, DAVIT_MEMORY_DEVICE, 8, &there));
  CHECK(!davit_fill(0, there, 7, 8, queue) && !davit_copy(DAVIT_HOST, seen, 0, there, 8, queue));
  CHECK(!davit_queue_synchronize(queue) && seen[7] == 7);
  CHECK(!davit_free(0, there) && !davit_queue_destroy(queue));
}

static void *keep_busy(void *kind) {
  for (; !is_over; rounds++) (size_t)kind % 2 ? use_a_queue() : offload();
  return NULL;
}

static pthread_t start(void *(*body)(void *), size_t argument) {
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, body, (void *)argument));
  return thread;
}

static void pause_at_random(int most) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  usleep(now.tv_nsec / 16 % most);
}

// Any moment will do, even the runtime's start.
static void exit_while_offloading(void) {
  // libomp cannot start on one thread while another exits.
  omp_get_max_threads();
  for (int i = 0; i < 4; i++) start(keep_busy, i);
  pause_at_random(6000);
  exit(0);
}

enum { STEPS = 100000 };
static long sums[16], tasks;

// libomp's destructor comes after this one, and can hang on a task that is still in flight.
__attribute__((destructor)) static void check_the_tasks(void) {
  for (int i = 0; i < tasks; i++) CHECK(sums[i] == STEPS);
}

static void exit_with_tasks_in_flight(void) {
  for (int i = 0; i < 16; i++, tasks++) {
#pragma omp target map(sums[i : 1]) nowait
    for (int step = 0; step < STEPS; step++) ((volatile long *)sums)[i]++;
  }
  exit(0);
}

static int status_of_child(void (*body)(void)) {
  int status;
  pid_t child = fork();
  if (!child) alarm(60), body(), exit(0);
  CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
  return WEXITSTATUS(status);
}

static void nothing(void) {}

static void try_the_native_api(void) {
  davit_queue queue;
  CHECK(!davit_queue_create(0, &queue) || strstr(davit_last_error(), "forked"));
}

// A child that is refused says why on stderr, and has status 1.
static void fork_while_offloading(void) {
  omp_get_max_threads();
  pthread_t threads[] = {start(keep_busy, 0), start(keep_busy, 1), start(keep_busy, 2)};
  for (long i = 0; i < count; i++) {
    pause_at_random(1000);
    CHECK(status_of_child(offload) <= 1);
    CHECK(status_of_child(i % 2 ? nothing : try_the_native_api) == 0);
  }
  is_over = 1;
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

static int kept = 5;

static void use_what_is_kept(void) {
#pragma omp target map(always, from : kept)
  kept++;
  CHECK(kept == 7);
  offload(), use_a_queue(), offload_later();
}

static void fork_at_rest(void) {
  CHECK(status_of_child(offload) == 0);
#pragma omp target enter data map(to : kept)
#pragma omp target map(alloc : kept)
  kept++;
  // The team's threads, the workers and the thread that frees idle memory are all still there.
#pragma omp parallel num_threads(3)
  offload();
  long size = 40 << 20;
  char *large = calloc(size, 1);
#pragma omp target map(large[0 : size])
  large[0]++;
  pthread_t passing = start(keep_busy, 0);
  use_a_queue(), offload_later();
  is_over = 1;
  CHECK(!pthread_join(passing, NULL));
  for (long i = 0; i < count; i++) {
    use_a_queue();
    CHECK(status_of_child(use_what_is_kept) == 0 && status_of_child(nothing) == 0);
  }
  use_what_is_kept();
}

static void await_the_tasks(void) {
#pragma omp taskwait
}

// The fork waits for the task, so the child has its results.
static void fork_with_tasks_in_flight(void) {
  for (long i = 0; i < count; i++) {
#pragma omp target map(sums[0 : 1]) nowait depend(inout : sums)
    usleep(20000), sums[0]++;
    CHECK(status_of_child(i % 3 == 0 ? nothing : i % 3 == 1 ? await_the_tasks : offload_later) == 0);
  }
  await_the_tasks();
  CHECK(sums[0] == count);
}

static int entries_in(const char *path) {
  int entries = 0;
  DIR *folder = opendir(path);
  while (readdir(folder)) entries++;
  return closedir(folder), entries;
}

static int images(void) {
  char line[4096];
  int found = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) found += !!strstr(line, "davit-image");
  return fclose(maps), found;
}

static void reload(long times) {
  for (long i = 0; i < times; i++) {
    void *library = dlopen(plug_in, RTLD_NOW);
    CHECK(library && ((int (*)(void))dlsym(library, "next_ticket"))() == 11 && !dlclose(library));
  }
}

static void reload_without_growth(void) {
  offload(), reload(1000);
  int descriptors = entries_in("/proc/self/fd"), mapped = images();
  long before = mallinfo2().uordblks;
  reload(count);
  long growth = mallinfo2().uordblks - before;
  printf("the heap grew by %ld bytes in %ld loads\n", growth, count);
  CHECK(growth < 32 << 10 && descriptors == entries_in("/proc/self/fd") && mapped == images());
}

static void reload_while_offloading(void) {
  pthread_t threads[] = {start(keep_busy, 0), start(keep_busy, 1), start(keep_busy, 2)};
  reload(count);
  is_over = 1;
  for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

static void *outlive_main(void *main_thread) {
  CHECK(!pthread_join((pthread_t)main_thread, NULL));
  offload(), use_a_queue(), offload_later(), reload(1);
  return puts("main has ended"), NULL;
}

static void leave_main(void) {
  if (count > 1) offload(), use_a_queue();
  start(outlive_main, pthread_self());
  pthread_exit(NULL);
}

static void at_thread_exit(void *key) {
  offload(), use_a_queue();
  // libomp itself has to forget the thread in the last round.
  if (++rounds < 5) offload_later();
  pthread_setspecific(*(pthread_key_t *)key, key);
}

static void *leave_work(void *key) {
  int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);
  extern void *__dso_handle;
  __cxa_thread_atexit_impl(at_thread_exit, key, &__dso_handle);
  return offload(), NULL;
}

// glibc goes round the keys four times, so this one comes after Davit's own as well as before.
static void offload_as_a_thread_ends(void) {
  pthread_key_t key;
  CHECK(!pthread_key_create(&key, at_thread_exit));
  CHECK(!pthread_join(start(leave_work, (size_t)&key), NULL) && rounds == 5);
  atexit(use_a_queue), atexit(offload);
}

__attribute__((constructor)) static void before_main(int argc, char **argv) {
  if (!strcmp(argv[1], "early")) offload(), use_a_queue(), rounds++;
}

static void offload_before_main(void) { CHECK(rounds == 1); }

static void *first_use(void *unused) {
  for (int i = 0; i < 5000; i++) offload();
  return use_a_queue(), NULL;
}

static void offload_on_a_small_stack(void) {
  pthread_attr_t small;
  pthread_t thread;
  omp_get_max_threads();
  CHECK(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, count << 10));
  CHECK(!pthread_create(&thread, &small, first_use, NULL) && !pthread_join(thread, NULL));
}

static void note_signal(int signal) { rounds++; }

static void offload_through_signals(void) {
  omp_get_max_threads();
  CHECK(!sigaction(SIGALRM, &(struct sigaction){.sa_handler = note_signal}, NULL));
  CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL));
  while (rounds < 2000) offload(), use_a_queue();
}

static void leave_the_host_alone(void) {
  struct sigaction before[32] = {0}, after[32] = {0};
  cpu_set_t cores[2];
  sigset_t request, mask;
  omp_get_max_threads();
  for (int i = 1; i < 32; i++) sigaction(i, NULL, &before[i]);
  CHECK(!sched_getaffinity(0, sizeof *cores, &cores[0]) && !fesetround(FE_UPWARD));
  unsigned control = _mm_getcsr() & ~_MM_EXCEPT_MASK;
  offload(), use_a_queue();
#pragma omp target
  fesetround(FE_TOWARDZERO), _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  CHECK(fegetround() == FE_UPWARD && (_mm_getcsr() & ~_MM_EXCEPT_MASK) == control);
  CHECK(!sched_getaffinity(0, sizeof *cores, &cores[1]) && CPU_EQUAL(&cores[0], &cores[1]));
  // Davit explains a kernel's fault, and then passes the signal on. check/faults tests that.
  for (int i = 1; i < 32; i++)
    if (i != SIGSEGV && i != SIGBUS && i != SIGFPE && i != SIGILL)
      sigaction(i, NULL, &after[i]), ({ CHECK(before[i].sa_handler == after[i].sa_handler); });
  // A signal that the program waits for must not go to one of Davit's threads.
  sigemptyset(&request), sigaddset(&request, SIGUSR1);
  CHECK(!pthread_sigmask(SIG_BLOCK, &request, &mask) && sigisemptyset(&mask));
  CHECK(!kill(getpid(), SIGUSR1) && !usleep(20000) && sigwaitinfo(&request, NULL) == SIGUSR1);
}

static void share_one_struct(void) {
  enum { N = 1 << 12 };
  static int left[N], right[N];
  static struct { int *left; long pad[64]; int *right; } pair = {left, {0}, right};
  int wrong = 0, threads = 0;
  left[N - 1] = 7, right[N - 1] = 70;
#pragma omp parallel num_threads(64) reduction(+ : wrong, threads)
  for (int round = (threads++, 0); round < 8; round++) {
    size_t host = (size_t)left;
    int sum = 0;
#pragma omp target map(to : pair, pair.left[0 : N], pair.right[0 : N]) map(from : sum)
    sum = (size_t)pair.left == host ? -1 : pair.left[N - 1] + pair.right[N - 1];
    wrong += sum != 77;
  }
  CHECK(threads == 64 && !wrong && pair.left == left && !PRESENT(&pair) && !PRESENT(right));
}

struct row { int n, *cells; };
#pragma omp declare mapper(struct row it) map(it, it.cells[0 : it.n])

static void map_many_rows(void) {
  struct row *rows = malloc(count * sizeof *rows);
  int *cells = calloc(2 * count, sizeof *cells);
  long n = count;
  for (long i = 0; i < n; i++) rows[i] = (struct row){1, cells + 2 * i};
#pragma omp target map(rows[0 : n])
  for (long i = 0; i < n; i++) rows[i].cells[0] = i;
  for (long i = 0; i < n; i++) CHECK(cells[2 * i] == i && rows[i].cells == cells + 2 * i);
}

struct link { struct link *next; };
void __tgt_push_mapper_component(void *, void *, void *, long, long, void *);
void __tgt_target_data_begin_mapper(void *, long, int, void **, void **, long *, long *, void **, void **);

// clang's mappers cannot call themselves, but flang's do.
static void map_link(void *handle, void *base, struct link *it, long size, long type, void *name) {
  __tgt_push_mapper_component(handle, it, it, size, type, name);
  if (it->next) map_link(handle, it->next, it->next, size, type, name);
  rounds++;
}

// With a count of 0 it is a ring.
static void map_a_list(void) {
  struct link *links = calloc(count + 1, sizeof *links);
  for (long i = 0; i < count; i++) links[i].next = &links[i + 1];
  if (!count) links->next = links;
  void *first = links, *mapper = map_link;
  __tgt_target_data_begin_mapper(NULL, 0, 1, &first, &first, &(long){8}, &(long){1}, NULL, &mapper);
  CHECK(rounds == count + 1 && PRESENT(&links[count]));
}

int main(int argc, char **argv) {
  static const struct { const char *name; void (*play)(void); } scenes[] = {
      {"exit", exit_while_offloading},   {"exit-tasks", exit_with_tasks_in_flight},
      {"fork", fork_while_offloading},   {"fork-at-rest", fork_at_rest},
      {"reload", reload_without_growth}, {"reload-busy", reload_while_offloading},
      {"late", offload_as_a_thread_ends}, {"early", offload_before_main},
      {"stack", offload_on_a_small_stack}, {"signals", offload_through_signals},
      {"alone", leave_the_host_alone},   {"struct", share_one_struct},
      {"rows", map_many_rows},           {"list", map_a_list},
      {"fork-tasks", fork_with_tasks_in_flight}, {"main", leave_main}};
  snprintf(plug_in, sizeof plug_in, "%s.so", argv[0]);
  if (argc > 2) count = atol(argv[2]);
  for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++)
    if (!strcmp(argv[1], scenes[i].name)) return scenes[i].play(), 0;
  return 2;
}
#endif
