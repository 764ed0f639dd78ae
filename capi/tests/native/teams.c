// A launch with a team argument calls its function once for each team, on several cores.
#include "native.h"

enum { X = 5, Y = 3, Z = 2 };

int main(int argc, char **argv) {
  load_probes(argv);
  davit_shape shape = {.struct_size = sizeof shape, .teams = {X, Y, Z}, .threads = {7}, .shared_bytes = 100};
  double marks[X * Y * Z] = {0};
  davit_arg args[] = {davit_arg_team(), davit_arg_pointer(marks), davit_arg_double(0.5)};
  davit_queue queue = new_queue(0);
  OK(davit_launch(probe(0, "mark_team"), &shape, args, 3, NULL));
  OK(davit_launch(probe(0, "mark_team"), &shape, args, 3, queue));
  OK(davit_queue_synchronize(queue));
  for (int i = 0; i < X * Y * Z; i++) CHECK(marks[i] == 7);

  // Without a shape there is a team for each core, and they can all meet.
  int arrived = 0;
  davit_arg meeting[] = {davit_arg_team(), davit_arg_pointer(&arrived)};
  OK(davit_launch(probe(0, "meet_teams"), NULL, meeting, 2, NULL));
  davit_properties properties = {.struct_size = sizeof properties};
  OK(davit_device_properties(0, &properties));
  CHECK(arrived == properties.compute_units);

  // Without that argument a shape changes nothing.
  long log = 0;
  davit_arg plain[] = {davit_arg_pointer(&log), davit_arg_int(3), davit_arg_team()};
  OK(davit_launch(probe(0, "append"), &shape, plain, 2, NULL));
  CHECK(log == 3);

  EXPECT(DAVIT_ERROR_INVALID, davit_launch(probe(0, "append"), &shape, plain, 3, NULL));
  SAYS("argument 2 is the team");
  shape.teams[0] = shape.teams[1] = 1 << 20;
  EXPECT(DAVIT_ERROR_INVALID, davit_launch(probe(0, "mark_team"), &shape, args, 3, NULL));
  SAYS("2^31 - 1 teams");
}
