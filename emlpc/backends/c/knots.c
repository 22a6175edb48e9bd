/* The search for the size of a call's tables. It depends on that call alone. */

#ifndef MOST_KNOTS /* each program with tables has this text */
#define USUALLY_ENOUGH 256
#define MOST_KNOTS 2048
#define TRIES 4

#define FOUR(k) k, k + 1, k + 2, k + 3
#define THIRTY_TWO(k) FOUR(k), FOUR(k + 4), FOUR(k + 8), FOUR(k + 12), FOUR(k + 16), FOUR(k + 20), FOUR(k + 24), FOUR(k + 28)
#define EIGHTH(k) THIRTY_TWO(k), THIRTY_TWO(k + 32), THIRTY_TWO(k + 64), THIRTY_TWO(k + 96), \
                  THIRTY_TWO(k + 128), THIRTY_TWO(k + 160), THIRTY_TWO(k + 192), THIRTY_TWO(k + 224)
static const real knot_numbers[MOST_KNOTS] = {
  EIGHTH(0), EIGHTH(256), EIGHTH(512), EIGHTH(768), EIGHTH(1024), EIGHTH(1280), EIGHTH(1536), EIGHTH(1792),
};

static ptrdiff_t most_of(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }

/* With under two edges for each knot, a table saves little. */
static ptrdiff_t most_knots(ptrdiff_t edges) { return least(MOST_KNOTS, edges / 2); }

/* Runs a program until its tables pass, and gives 0; or writes no result and gives 1. `knots` is one of the
   call's sizes. A table that fails has cost a pass over the edges, so many edges start with a larger one. */
static int with_enough_knots(int (*run)(const struct call *, int), const struct call *call, int thread,
                             ptrdiff_t *knots, ptrdiff_t edges) {
  double wanted = (double)least(most_of(FEWEST_KNOTS, edges / 16), USUALLY_ENOUGH);
  for (int tried = 0; tried < TRIES; tried++) {
    *knots = ((ptrdiff_t)wanted + 15) / 16 * 16;
    if (*knots > most_knots(edges)) break;
    const int missed_by = run(call, thread);
    if (!missed_by) return 0;
    wanted = 1.2 * (double)*knots * pow(missed_by, 0.2); /* a derivative's error falls as the step's fifth power */
  }
  return 1;
}
#endif
