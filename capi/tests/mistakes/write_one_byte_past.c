// finding: writes past the end of 'text[0:5]', at byte 5 of 5
#include "twin.h"

PROGRAM {
  char *text = calloc(8, 1);
  int end = 5 - fixed;
#pragma omp target map(text[0 : 5]) // mapped
  text[end] = '!';                  // trips
}
