/* A Verlet list: the pairs within a little more than the cutoff, and from them the edges at each step.

   Candidates are sorted by target. Those of target t are the rows starts[t] to starts[t + 1] of `source`, and
   of `images`, which has `vectors` whole numbers in a row. `real` is the type of the model's shifts. */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

struct candidates {
  ptrdiff_t elements, vectors;
  ptrdiff_t *starts;
  int32_t *source, *images;
};

static int comes_before(const int32_t *a, const int32_t *b, ptrdiff_t count) {
  for (ptrdiff_t k = 0; k < count; k++)
    if (a[k] != b[k]) return a[k] < b[k];
  return 0;
}

/* Move a target's newest row back among the other images of its source, to its place by `images`. */
static void order_images(const struct candidates *list, ptrdiff_t first, ptrdiff_t row) {
  const ptrdiff_t vectors = list->vectors;
  for (; row > first && list->source[row - 1] == list->source[row]; row--) {
    int32_t *later = list->images + row * vectors, *earlier = later - vectors;
    if (!comes_before(later, earlier, vectors)) return;
    for (ptrdiff_t k = 0; k < vectors; k++) {
      const int32_t held = later[k];
      later[k] = earlier[k];
      earlier[k] = held;
    }
  }
}

/* List each pair in both directions, by target, source and images. With that fixed order, the results
   do not depend on where the list was last made. `next` has room for the elements, and `by_source` for the
   candidates. Each element is a source as often as it is a target, so both counting sorts use `starts`. */
EXPORTED void list_both_ways(const struct candidates *list, ptrdiff_t pairs, const int32_t *source,
                             const int32_t *target, const int32_t *images, ptrdiff_t *next,
                             ptrdiff_t *by_source) {
  const ptrdiff_t elements = list->elements, vectors = list->vectors;
  ptrdiff_t *starts = list->starts;
  memset(starts, 0, (elements + 1) * sizeof *starts);
  for (ptrdiff_t pair = 0; pair < pairs; pair++) starts[source[pair] + 1]++, starts[target[pair] + 1]++;
  for (ptrdiff_t element = 0; element < elements; element++) starts[element + 1] += starts[element];

  memcpy(next, starts, elements * sizeof *next);
  for (ptrdiff_t pair = 0; pair < pairs; pair++) {
    by_source[next[source[pair]]++] = 2 * pair;
    by_source[next[target[pair]]++] = 2 * pair + 1; /* reversed */
  }

  memcpy(next, starts, elements * sizeof *next);
  for (ptrdiff_t from = 0; from < elements; from++) {
    for (ptrdiff_t place = starts[from]; place < starts[from + 1]; place++) {
      const ptrdiff_t pair = by_source[place] / 2, reversed = by_source[place] % 2;
      const ptrdiff_t to = reversed ? source[pair] : target[pair], row = next[to]++;
      list->source[row] = (int32_t)from;
      for (ptrdiff_t k = 0; k < vectors; k++)
        list->images[row * vectors + k] = (reversed ? -1 : 1) * images[pair * vectors + k];
      order_images(list, starts[to], row);
    }
  }
}

static inline __attribute__((always_inline)) ptrdiff_t
select_in(ptrdiff_t size, ptrdiff_t vectors, const struct candidates *list, const double *position,
          const double *cell, double least, double cutoff, int32_t *source, int32_t *target, real *shift) {
  ptrdiff_t kept = 0;
  for (ptrdiff_t to = 0; to < list->elements; to++) {
    for (ptrdiff_t row = list->starts[to]; row < list->starts[to + 1]; row++) {
      const ptrdiff_t from = list->source[row];
      const int32_t *images = list->images + row * vectors;
      double square = 0;
      for (ptrdiff_t x = 0; x < size; x++) {
        double image = 0;
        for (ptrdiff_t k = 0; k < vectors; k++) image += images[k] * cell[k * size + x];
        const double apart = position[from * size + x] - position[to * size + x] + image;
        square += apart * apart;
      }
      if (square <= least * least) return -1;
      /* Always written and only sometimes kept, since a branch here could not be predicted. */
      source[kept] = (int32_t)from;
      target[kept] = (int32_t)to;
      for (ptrdiff_t k = 0; k < vectors; k++) shift[kept * vectors + k] = (real)images[k];
      kept += square < cutoff * cutoff;
    }
  }
  return kept;
}

/* Write the candidates that are closer than `cutoff`, and give their number; or -1 if any is within `least`.
   A position has `size` coordinates. The three results have room for all the candidates. */
EXPORTED ptrdiff_t select_edges(const struct candidates *list, ptrdiff_t size, const double *position,
                                const double *cell, double least, double cutoff, int32_t *source,
                                int32_t *target, real *shift) {
  if (size == 3 && list->vectors == 3)
    return select_in(3, 3, list, position, cell, least, cutoff, source, target, shift);
  return select_in(size, list->vectors, list, position, cell, least, cutoff, source, target, shift);
}
