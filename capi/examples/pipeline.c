// A double-buffered pipeline over two devices, each of which squares the data. While one chunk
// is on device 1, the next is on device 0. The host only submits, and waits once at the end.
#include "example.h"

enum { CHUNK = 4096, CHUNKS = 64, BYTES = CHUNK * sizeof(double) };
static double input[CHUNKS][CHUNK], output[CHUNKS][CHUNK];

int main(int argc, char **argv) {
  davit_kernel square[2];
  davit_queue queue[2];
  void *buffer[2][2];               // by device, then by parity of the chunk
  davit_event ready[2], emptied[2]; // of device 0's buffers
  for (int i = 0; i < 2; i++) {
    square[i] = load_kernel(i, argc > 1 ? argv[1] : "kernels.so", "square");
    TRY(davit_queue_create(i, &queue[i]));
    TRY(davit_event_create(&ready[i]));
    TRY(davit_event_create(&emptied[i]));
    for (int b = 0; b < 2; b++) TRY(davit_alloc(i, DAVIT_MEMORY_DEVICE, BYTES, &buffer[i][b]));
  }
  for (int c = 0; c < CHUNKS; c++)
    for (int i = 0; i < CHUNK; i++) input[c][i] = c + i % 7;

  for (int c = 0; c < CHUNKS; c++) {
    int b = c % 2;
    davit_arg first[] = {davit_arg_int(CHUNK), davit_arg_pointer(buffer[0][b])};
    davit_arg second[] = {davit_arg_int(CHUNK), davit_arg_pointer(buffer[1][b])};

    TRY(davit_queue_wait(queue[0], emptied[b]));
    TRY(davit_copy(0, buffer[0][b], DAVIT_HOST, input[c], BYTES, queue[0]));
    TRY(davit_launch(square[0], NULL, first, 2, queue[0]));
    TRY(davit_event_record(ready[b], queue[0]));

    TRY(davit_queue_wait(queue[1], ready[b]));
    TRY(davit_copy(1, buffer[1][b], 0, buffer[0][b], BYTES, queue[1]));
    TRY(davit_event_record(emptied[b], queue[1]));
    TRY(davit_launch(square[1], NULL, second, 2, queue[1]));
    TRY(davit_copy(DAVIT_HOST, output[c], 1, buffer[1][b], BYTES, queue[1]));
  }
  TRY(davit_queue_synchronize(queue[1]));

  long wrong = 0;
  for (int c = 0; c < CHUNKS; c++)
    for (int i = 0; i < CHUNK; i++) {
      double x = input[c][i];
      wrong += output[c][i] != x * x * x * x;
    }
  printf("%d chunks through two devices, %ld wrong values\n", CHUNKS, wrong);
  return wrong != 0;
}
