// finding: a copy back overwrites byte 0 of 'state'
#include "twin.h"

PROGRAM {
  struct { long step; double energy; } state = {0, 0};
#pragma omp target enter data map(to : state) // mapped
#pragma omp target
  state.energy = 2.5;
  state.step++;
#pragma omp target update from(state) if (!fixed) // trips
#pragma omp target update from(state.energy)
  CHECK(!fixed || state.step == 1);
}
