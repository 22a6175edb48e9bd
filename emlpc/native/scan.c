/* Runs a program on each of many batches in turn, and draws dropout's masks before each.

   It follows the headers of `backends/c`. Every thread of the team runs it. */

typedef uint32_t words __attribute__((vector_size(8 * sizeof(uint32_t))));

/* One dropout layer. An entry is dropped if its hash is below `threshold`, and is otherwise `kept`. */
struct mask {
  real *values;         /* with room for whole `words` */
  ptrdiff_t set, width; /* its rows' place among the call's sizes, and the entries of one row */
  uint32_t stream, threshold;
  double kept;
};

struct scan {
  int (*run)(const struct call *, int thread);
  int (*bad_index)(const struct call *);
  void *const *arrays;    /* for each batch, the `array_count` arrays of the program's call, */
  const ptrdiff_t *sizes; /* and its `size_count` sizes */
  const struct mask *masks;
  ptrdiff_t array_count, size_count, mask_count, batches, done;
  uint32_t seed, first_step;
};

/* MurmurHash3's finaliser: a bijection, in which each bit of the result depends on all of the argument's. */
#define MIX(x) (x ^= x >> 16, x *= 0x85ebca6bu, x ^= x >> 13, x *= 0xc2b2ae35u, x ^= x >> 16)

/* An entry depends only on the seed, the step, the layer and its own place. */
static void draw(const struct mask *mask, const struct call *call, uint32_t seed, uint32_t step, int thread) {
  const int threads = call->threads;
  uint32_t inner = seed + 1, outer = step + 1;
  MIX(inner), inner += mask->stream, MIX(inner), MIX(outer);
  inner += outer, MIX(inner), outer += inner, MIX(outer);
  const ptrdiff_t blocks = (call->sizes[mask->set] * mask->width + 7) / 8;
  const ptrdiff_t stop = 8 * share_start(blocks, thread + 1, threads);
  const uint32_t threshold = mask->threshold;
  const real kept = (real)mask->kept;
  real *const values = mask->values;
  for (ptrdiff_t at = 8 * share_start(blocks, thread, threads); at < stop; at += 8) {
    words hash = ((words){0, 1, 2, 3, 4, 5, 6, 7} + (uint32_t)at) ^ inner;
    MIX(hash), hash += outer, MIX(hash);
#if REAL_BYTES == 4
    typedef uint32_t anywhere __attribute__((vector_size(sizeof(words)), aligned(4), may_alias));
    const union { real number; uint32_t bits; } same = {kept};
    *(anywhere *)(values + at) = (words)(hash >= threshold) & same.bits;
#else
    for (int k = 0; k < 8; k++) values[at + k] = (hash[k] >= threshold) * kept;
#endif
  }
}

/* The team's `arrays` is the scan. It goes on from the batch `done`, and stops before one that fails:
   it then gives -1 for a bad index, or the program's status for a table. */
__attribute__((visibility("default"))) int run_each(const struct call *team, int thread) {
  struct scan *scan = (struct scan *)team->arrays;
  struct call call = *team;
  const ptrdiff_t first = scan->done;
  meet(team);
  for (ptrdiff_t k = first; k < scan->batches; k++) {
    call.arrays = scan->arrays + k * scan->array_count;
    call.sizes = scan->sizes + k * scan->size_count;
    if (scan->bad_index(&call)) return -1;
    for (ptrdiff_t m = 0; m < scan->mask_count; m++)
      draw(&scan->masks[m], &call, scan->seed, scan->first_step + (uint32_t)k, thread);
    if (scan->mask_count) meet(team);
    const int status = scan->run(&call, thread);
    if (status) return status;
    if (thread == 0) scan->done = k + 1;
    meet(team);
  }
  return 0;
}
