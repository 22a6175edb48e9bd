/* What the public functions of the C target call. */

/* Without vectors, the forms for many rows or edges are seldom worth their flash and RAM. */
#if LANES > 1 && !defined(EMLPC_SMALL)
#define FAST_FORMS 1
#else
#define FAST_FORMS 0
#endif

#define ALIGNMENT 64

INLINE size_t padded_bytes(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }
INLINE size_t most_bytes(size_t a, size_t b) { return a > b ? a : b; }

/* The next part of the workspace, at a multiple of ALIGNMENT. `*rest` moves past it. */
INLINE void *taken(void **rest, size_t bytes) {
  char *const start = (char *)*rest + (ALIGNMENT - (uintptr_t)*rest % ALIGNMENT) % ALIGNMENT;
  *rest = start + bytes;
  return start;
}

/* An array of no numbers may be NULL, to which not even 0 may be added. */
INLINE void *or_else(const void *array, void *otherwise) { return array ? (void *)array : otherwise; }

INLINE int is_label(real x, int32_t labels) { return x >= 0 && x < (real)labels && x == (real)(int32_t)x; }

/* The indices in some `columns` of rows that lie `width` apart. One that is no label is read as 0. */
SOMETIMES int32_t *read_labels(const real *x, ptrdiff_t rows, ptrdiff_t width, ptrdiff_t columns,
                               int32_t labels, void **rest) {
  int32_t *const indices = taken(rest, (size_t)(rows * columns) * sizeof(int32_t));
  for (ptrdiff_t row = 0; row < rows; row++) {
    for (ptrdiff_t k = 0; k < columns; k++) {
      const real label = x[row * width + k];
      indices[row * columns + k] = is_label(label, labels) ? (int32_t)label : 0;
    }
  }
  return indices;
}

/* Each row with a bad label gets NaN for all its `outputs`. */
SOMETIMES void spoil_bad_rows(const real *x, ptrdiff_t rows, ptrdiff_t width, ptrdiff_t columns,
                              int32_t labels, real *y, ptrdiff_t outputs) {
  for (ptrdiff_t row = 0; row < rows; row++) {
    for (ptrdiff_t k = 0; k < columns; k++) {
      if (!is_label(x[row * width + k], labels)) fill(y + row * outputs, outputs, (real)NAN);
    }
  }
}

/* From here on, `samples` has each element's sample, and NULL stands for all zeros. */

INLINE int32_t sample_of(const int32_t *samples, ptrdiff_t element) { return samples ? samples[element] : 0; }

SOMETIMES void *samples_or_zeros(const int32_t *samples, ptrdiff_t count, void **rest) {
  int32_t *const zeros = taken(rest, (size_t)count * sizeof(int32_t));
  for (ptrdiff_t i = 0; !samples && i < count; i++) zeros[i] = 0;
  return or_else(samples, zeros);
}

/* The first element after `start` that is in another sample. */
SOMETIMES ptrdiff_t sample_end(const int32_t *samples, ptrdiff_t count, ptrdiff_t start) {
  ptrdiff_t end = start + 1;
  while (end < count && sample_of(samples, end) == sample_of(samples, start)) end++;
  return end;
}

SOMETIMES ptrdiff_t samples_with_elements(const int32_t *samples, ptrdiff_t count) {
  ptrdiff_t found = 0;
  for (ptrdiff_t start = 0; start < count; start = sample_end(samples, count, start)) found++;
  return found;
}

/* Of the blocks of `size` elements, or of their ordered pairs within a sample. `count` is below 2^31, so this
   cannot overflow. */
SOMETIMES uint64_t block_count(const int32_t *samples, ptrdiff_t count, ptrdiff_t size, int of_pairs) {
  uint64_t found = 0;
  for (ptrdiff_t start = 0, end; start < count; start = end) {
    end = sample_end(samples, count, start);
    const uint64_t blocks = (uint64_t)((end - start - 1) / size + 1);
    found += of_pairs ? blocks * blocks : blocks;
  }
  return found;
}

SOMETIMES void list_blocks(const int32_t *samples, ptrdiff_t count, ptrdiff_t size, int32_t *members,
                           int32_t *sources, int32_t *targets) {
  for (ptrdiff_t start = 0, end, first = 0, next; start < count; start = end, first = next) {
    end = sample_end(samples, count, start);
    next = first + (end - start - 1) / size + 1;
    for (ptrdiff_t target = first; target < next; target++, start += least(size, end - start)) {
      for (ptrdiff_t k = 0; k < size; k++) *members++ = (int32_t)(start + least(k, end - start - 1));
      for (ptrdiff_t source = first; source < next; source++) {
        *sources++ = (int32_t)source;
        *targets++ = (int32_t)target;
      }
    }
  }
}

/* The first of some sorted indices that is at least `wanted`. */
SOMETIMES ptrdiff_t lower_bound(const int32_t *indices, ptrdiff_t count, int32_t wanted) {
  ptrdiff_t low = 0;
  for (ptrdiff_t high = count, middle; low < high;) {
    if (indices[middle = low + (high - low) / 2] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

/* Finds each edge's opposite, or gives 0. A search starts near the place at which the last one ended. */
SOMETIMES int list_opposites(const int32_t *sources, const int32_t *targets, const real *shifts,
                             ptrdiff_t vectors, ptrdiff_t count, int32_t *opposites) {
  for (ptrdiff_t edge = 0, place = 0; edge < count; edge++) {
    const ptrdiff_t start = lower_bound(targets, count, sources[edge]);
    const ptrdiff_t degree = lower_bound(targets, count, sources[edge] + 1) - start;
    int found = 0;
    for (ptrdiff_t tried = 0, first = place + degree - 1; !found && tried < degree; tried++) {
      const ptrdiff_t other = start + (place = (first + tried) % degree);
      found = sources[other] == targets[edge];
      for (ptrdiff_t k = 0; k < vectors; k++) {
        found &= shifts[other * vectors + k] == -shifts[edge * vectors + k];
      }
      opposites[edge] = (int32_t)other;
    }
    if (!found) return 0;
  }
  return 1;
}

/* A divergence has a replica of the batch for each element of the largest sample, whose size this gives.
   Elements with `targets` are edges, whose ends have the `samples`. The indices are not yet checked.
   In `seeds`, if given, each element gets a 1 in the replica of its rank. */
SOMETIMES ptrdiff_t rank_elements(const int32_t *samples, ptrdiff_t ends, const int32_t *targets,
                                  ptrdiff_t count, real *seeds) {
  ptrdiff_t largest = 0;
  for (ptrdiff_t i = 0, rank = 0, last = 0; i < count; i++, rank++) {
    const ptrdiff_t end = targets ? targets[i] : i;
    const ptrdiff_t sample = end >= 0 && end < ends ? sample_of(samples, end) : 0;
    if (sample != last) rank = 0, last = sample;
    if (seeds) seeds[rank * count + i] = 1;
    if (rank >= largest) largest = rank + 1;
  }
  return largest;
}

/* Some indices in each replica, where they point `stride` further. NULL stands for 0, 1, 2, ... */
SOMETIMES void replicate(const int32_t *indices, ptrdiff_t count, ptrdiff_t stride, ptrdiff_t total,
                         int32_t *found) {
  for (ptrdiff_t k = 0; k < total; k++) {
    found[k] = (int32_t)(k / count * stride + (indices ? indices[k % count] : k % count));
  }
}

SOMETIMES int is_sorted(const int32_t *indices, ptrdiff_t count) {
  int wrong = 0;
  for (ptrdiff_t i = 1; i < count; i++) wrong |= indices[i] < indices[i - 1];
  return !wrong;
}

/* Whether each edge's two ends are in one sample. */
SOMETIMES int stay_in_samples(const int32_t *sources, const int32_t *source_samples, const int32_t *targets,
                              const int32_t *target_samples, ptrdiff_t count) {
  for (ptrdiff_t i = 0; (source_samples || target_samples) && i < count; i++) {
    if (sample_of(source_samples, sources[i]) != sample_of(target_samples, targets[i])) return 0;
  }
  return 1;
}
