/* Runs a program on several threads. They are made for each call, so nothing outlives it or a fork. */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#define MOST_THREADS 256
#define SPINS 4000 /* looks at a meeting before a thread gives way to others, */
#define YIELDS 2000 /* and times that it gives way before it sleeps */

typedef int (*program)(const struct call *call, int thread);

struct team {
  struct call call;
  program run;
  atomic_int arrived, meetings;
};

struct member {
  struct team *team;
  int thread;
};

static void wait_for(atomic_int *counter, int old) {
  for (long looks = 0; atomic_load(counter) == old; looks++) {
    if (looks > SPINS + YIELDS) nanosleep(&(struct timespec){0, 50000}, NULL);
    else if (looks > SPINS) sched_yield();
  }
}

static void meet_team(void *shared) {
  struct team *team = shared;
  const int meeting = atomic_load(&team->meetings);
  if (atomic_fetch_add(&team->arrived, 1) + 1 < team->call.threads) {
    wait_for(&team->meetings, meeting);
  } else {
    atomic_store(&team->arrived, 0);
    atomic_fetch_add(&team->meetings, 1);
  }
}

/* As in XLA, numbers too small to be normal count as 0. On x86 they would be a hundred times slower. */
static int run_flushed(const struct team *team, int thread) {
#ifdef __SSE2__
  const unsigned mode = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(mode | 0x8040);
#endif
  const int status = team->run(&team->call, thread);
#ifdef __SSE2__
  __builtin_ia32_ldmxcsr(mode);
#endif
  return status;
}

static void *take_part(void *own) {
  const struct member *member = own;
  wait_for(&member->team->meetings, 0); /* until it is known how many threads there are */
  run_flushed(member->team, member->thread);
  return NULL;
}

/* `given` has no `meet` or `team` yet. If the system refuses a thread, fewer share the work. */
EXPORTED int run_in_team(program run, const struct call *given) {
  struct team team = {*given, run, 0, 0};
  pthread_t threads[MOST_THREADS];
  struct member members[MOST_THREADS];
  int count = 1;
  for (; count < given->threads && count < MOST_THREADS; count++) {
    members[count] = (struct member){&team, count};
    if (pthread_create(&threads[count], NULL, take_part, &members[count])) break;
  }
  team.call.threads = count;
  team.call.meet = meet_team;
  team.call.team = &team;
  atomic_store(&team.meetings, 1);
  const int status = run_flushed(&team, 0);
  while (--count) pthread_join(threads[count], NULL);
  return status;
}
