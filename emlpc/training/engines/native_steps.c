/* A chunk of steps: for each batch its dropout masks, the model's program, and Adam's update.

   It follows the headers of `backends/c`, and the constants of `stepper.py`. Every thread of the team runs it. */

typedef uint32_t words __attribute__((vector_size(8 * sizeof(uint32_t))));

/* One dropout layer. An entry is dropped if its hash is below `threshold`, and is otherwise `kept`. */
struct mask {
  real *values;         /* with room for whole `words` */
  ptrdiff_t set, width; /* its rows' place among the call's sizes, and the entries of one row */
  uint32_t stream, threshold;
  double kept;
};

/* One step's numbers. The corrections are Adam's, for moments that start at 0. */
struct schedule {
  real rate, first_correction, second_correction, average_decay;
};

struct chunk {
  int (*run)(const struct call *, int thread);
  int (*bad_index)(const struct call *);
  void *const *arrays;    /* for each batch, the `array_count` arrays of the program's call, */
  const ptrdiff_t *sizes; /* and its `size_count` sizes */
  ptrdiff_t array_count, size_count;
  ptrdiff_t batches, done;
  const struct mask *masks;
  ptrdiff_t mask_count;
  uint32_t seed, first_step;
  const struct schedule *schedule; /* null if the weights are to stay as they are */
  real *weights, *first_moments, *second_moments, *average; /* `average` may be null */
  const real *gradient;
  ptrdiff_t size; /* of each of those five: a multiple of LANES */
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
  typedef real reals __attribute__((vector_size(8 * sizeof(real)), aligned(sizeof(real)), may_alias));
  for (ptrdiff_t at = 8 * share_start(blocks, thread, threads); at < stop; at += 8) {
    words hash = ((words){0, 1, 2, 3, 4, 5, 6, 7} + (uint32_t)at) ^ inner;
    MIX(hash), hash += outer, MIX(hash);
    *(reals *)(mask->values + at) = __builtin_convertvector(hash >= mask->threshold, reals) * (real)-mask->kept;
  }
}

static real norm(const real *x, ptrdiff_t size) {
  vec even = SPLAT(0), odd = SPLAT(0);
  ptrdiff_t at = 0;
  for (; at + 2 * LANES <= size; at += 2 * LANES) {
    even += LOAD(x + at) * LOAD(x + at);
    odd += LOAD(x + at + LANES) * LOAD(x + at + LANES);
  }
  if (at < size) even += LOAD(x + at) * LOAD(x + at);
  return LIBM(sqrt)(sum_of_lanes(even + odd));
}

/* Each thread finds the whole gradient's norm, and updates its own part of the weights. */
static void update(const struct chunk *chunk, struct schedule now, int thread, int threads) {
  const struct chunk own = *chunk;
  const real length = norm(own.gradient, own.size);
  const real clipping = length < (real)CLIP ? 1 : (real)CLIP / length;
  const ptrdiff_t vectors = own.size / LANES, stop = LANES * share_start(vectors, thread + 1, threads);
  for (ptrdiff_t at = LANES * share_start(vectors, thread, threads); at < stop; at += LANES) {
    const vec slope = LOAD(own.gradient + at) * clipping;
    const vec first = (real)FIRST_DECAY * LOAD(own.first_moments + at) + (real)(1 - FIRST_DECAY) * slope;
    const vec second = (real)SECOND_DECAY * LOAD(own.second_moments + at) + (real)(1 - SECOND_DECAY) * (slope * slope);
    const vec direction = first * now.first_correction / (square_root(second * now.second_correction) + (real)EPSILON);
    const vec weights = LOAD(own.weights + at) - now.rate * direction;
    STORE(own.first_moments + at, first);
    STORE(own.second_moments + at, second);
    STORE(own.weights + at, weights);
    if (own.average) {
      const vec average = LOAD(own.average + at);
      STORE(own.average + at, average + (1 - now.average_decay) * (weights - average));
    }
  }
}

/* The team's `arrays` is the chunk. It goes on from the batch `done`, and stops before one that fails:
   it then gives -1 for a bad index, or the program's status for a table. */
__attribute__((visibility("default"))) int take_steps(const struct call *team, int thread) {
  struct chunk *chunk = (struct chunk *)team->arrays;
  struct call call = *team;
  const ptrdiff_t first = chunk->done;
  meet(team);
  for (ptrdiff_t k = first; k < chunk->batches; k++) {
    call.arrays = chunk->arrays + k * chunk->array_count;
    call.sizes = chunk->sizes + k * chunk->size_count;
    if (chunk->bad_index(&call)) return -1;
    for (ptrdiff_t m = 0; m < chunk->mask_count; m++)
      draw(&chunk->masks[m], &call, chunk->seed, chunk->first_step + (uint32_t)k, thread);
    if (chunk->mask_count) meet(team);
    const int status = chunk->run(&call, thread);
    if (status) return status;
    if (chunk->schedule) update(chunk, chunk->schedule[k], thread, team->threads);
    if (thread == 0) chunk->done = k + 1;
    meet(team);
  }
  return 0;
}
