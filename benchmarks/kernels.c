/* For kernels.py: the core's peak, and a sampling profiler. It comes after vectors.h. */

#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

#define EXPORTED __attribute__((visibility("default")))
#define CHAINS 12 /* independent sums, enough to hide the latency of each */

/* Multiply-adds of whole vectors, in registers. It gives their FLOPs. */
EXPORTED double peak_work(long rounds, real factor, real *sink) {
  vec sums[CHAINS];
  _Pragma("GCC unroll 16") for (int k = 0; k < CHAINS; k++) sums[k] = SPLAT(k);
  for (long round = 0; round < rounds; round++) {
    _Pragma("GCC unroll 16") for (int k = 0; k < CHAINS; k++) sums[k] = sums[k] * SPLAT(factor) + SPLAT(1);
  }
  _Pragma("GCC unroll 16") for (int k = 0; k < CHAINS; k++) *sink += LANE(sums[k], 0);
  return 2.0 * rounds * CHAINS * LANES;
}

static volatile const long *running;
static long *samples;

static void sample(int number) {
  (void)number;
  samples[*running]++;
}

/* At each tick, count the kernel whose number is in `*kernel`. A period of 0 stops it. */
EXPORTED void sample_every(long microseconds, const long *kernel, long *counts) {
  running = kernel;
  samples = counts;
  const struct sigaction action = {.sa_handler = sample, .sa_flags = SA_RESTART};
  const struct itimerval period = {{0, microseconds}, {0, microseconds}};
  if (sigaction(SIGALRM, &action, NULL) || setitimer(ITIMER_REAL, &period, NULL)) abort();
}
