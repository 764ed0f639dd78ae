// Kernels that a device in the host's process could not survive, and some that look around.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char table[3 << 20];

void store(long *to, long value) { *to = value; }
void copy_from(const char *text, long size) { memcpy(table, text, size); }
void own_number(long *to) { *to = getpid(); }
void say(void *unused, long number) { printf("device %ld\n", number); }
void aborts(void) { abort(); }
void exits(void) { exit(3); }
void divides(long *to, long by) { *to /= by; }
void naps(void *unused, long microseconds) { usleep(microseconds); }

long recurses(long *to, long depth) {
  volatile char frame[1000] = {depth};
  return depth < 0 ? 0 : recurses(to, depth + 1) + frame[0];
}

// Lists its process's readable memory.
void survey(unsigned long (*ranges)[2]) {
  char line[512], access;
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps))
    if (sscanf(line, "%lx-%lx %c", *ranges, *ranges + 1, &access) == 3 && access == 'r' &&
        !strstr(line, "davit-devices"))
      ranges++;
  **ranges = 0;
  fclose(maps);
}

// Fills the channel to the host, the only shared part of 1 GiB, with noise.
void scribbles(void *unused, long seed) {
  char line[512];
  unsigned long begin, end;
  FILE *maps = fopen("/proc/self/maps", "r");
  srand(seed);
  while (fgets(line, sizeof line, maps))
    if (sscanf(line, "%lx-%lx", &begin, &end) == 2 && strstr(line, "davit-devices") &&
        end - begin == 1 << 30)
      for (long at = 300000; at-- > 0;) ((volatile char *)begin)[at] = rand();
  sleep(1), raise(SIGKILL);
}
