/* The model as a pair style, which the package PLUGIN loads. Features pass between ranks in LAMMPS's own
   forward and reverse communication.

   That would copy a row for each ghost, out to the longest cutoff of any style. So a step first finds which
   ghosts need one. An image of the rank's own atom shares that atom's row. Any other ghost is asked for only if
   an edge reads it, or if it is passed on to a rank that asked for it. */

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "atom.h"
#include "comm.h"
#include "error.h"
#include "force.h"
#include "library.h"
#include "memory.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "pair.h"
#include "update.h"

#include "potential.h"

using namespace LAMMPS_NS;

namespace {

const size_t WIDEST = 128; /* doubles for each ghost in one message */

class PairModel : public Pair {
 public:
  explicit PairModel(LAMMPS *lmp) : Pair(lmp), work(potential_new()) {
    single_enable = restartinfo = 0;
    one_coeff = manybody_flag = no_virial_fdotr_compute = 1;
    centroidstressflag = CENTROID_NOTAVAIL;
    comm_forward = comm_reverse = comm_reverse_off = WIDEST;
    check(work ? nullptr : "out of memory");
  }

  ~PairModel() override {
    potential_free(work);
    if (allocated) memory->destroy(setflag), memory->destroy(cutsq);
  }

  /* The words are names of inputs, each with its numbers or its label. */
  void settings(int count, char **words) override {
    potential_free(work);
    work = potential_new();
    check(work ? nullptr : "out of memory");
    for (int k = 0; k < count;) {
      std::vector<const char *> names;
      for (int n = 0; n < INPUTS; n++) names.push_back(INPUT[n].name);
      const struct input &input = INPUT[place_of(words[k++], names, "input with a default")];
      const std::string name = input.name, size = std::to_string(input.size);
      if (count - k < input.size) refuse("`" + name + "` needs " + (input.labels ? "a label" : size + " number(s)"));
      for (int at = input.first; at < input.first + input.size; at++, k++) {
        if (input.labels) {
          names.assign(LABEL + input.first_label, LABEL + input.first_label + input.labels);
          work->choices[at] = place_of(words[k], names, "trained label of `" + name + "`");
        } else {
          work->values[at] = static_cast<real>(utils::numeric(FLERR, words[k], false, lmp));
        }
      }
    }
  }

  void coeff(int count, char **words) override {
    const int types = atom->ntypes;
    if (count != 2 + types) {
      refuse("`pair_coeff * *` needs a species or NULL for each of the " + std::to_string(types) + " atom types");
    }
    if (!allocated) {
      memory->create(setflag, types + 1, types + 1, "pair:setflag");
      memory->create(cutsq, types + 1, types + 1, "pair:cutsq");
      map = new int[types + 1];
      allocated = 1;
    }
    map_element2type(types, words + 2);
    element_labels.clear();
    for (int k = 0; k < nelements; k++) {
      std::vector<const char *> names;
      for (const auto &species : SPECIES_LABEL) names.push_back(species.name);
      for (const auto &species : SPECIES_LABEL) {
        if (!std::strcmp(elements[k], species.text)) names[&species - SPECIES_LABEL] = species.text;
      }
      element_labels.push_back(SPECIES_LABEL[place_of(elements[k], names, "trained species")].label);
    }
  }

  void init_style() override {
    if (!std::strcmp(update->unit_style, "lj")) refuse("the model is in eV and Angstrom, which `units lj` lacks");
    for (int k = 0; k < nelements; k++) {
      if (std::isnan(potential_zero(work, element_labels[k]))) {
        refuse(std::string("the model was trained on no energy of ") + elements[k] + " with these inputs");
      }
    }
    neighbor->add_request(this, NeighConst::REQ_FULL);
  }

  double init_one(int i, int j) override {
    if (!setflag[i][j]) refuse("a type that is NULL needs another style, under `pair_style hybrid`");
    return CUTOFF * force->angstrom;
  }

  void compute(int eflag, int vflag) override {
    ev_init(eflag, vflag);
    if (atom->molecular != Atom::ATOMIC) check_bonds();
    describe_particles();
    check(potential_list(work, &given, 1));
    asked.clear();
    cargo = REQUESTS, comm->reverse_comm(this);
    const struct ranks ranks = {this, exchange<true>, exchange<false>, largest};
    check(potential_run(work, &given, &ranks, vflag_either));

    for (size_t row = 0; row < work->shell_sizes[0]; row++) {
      const int i = work->particle_of[row];
      const double *const tallies = work->tallies + work->width * row;
      for (int k = 0; k < 3; k++) atom->f[i][k] += tallies[k];
      if (eflag_global) eng_vdwl += work->energies[row];
      if (eflag_atom) eatom[i] += work->energies[row];
      for (int k = 0; vflag_global && k < 6; k++) virial[k] += tallies[3 + k];
      for (int k = 0; vflag_atom && k < 6; k++) vatom[i][k] += tallies[3 + k];
    }
  }

  /* `sent` lists the particles that another rank has as ghosts. Ours are the `count` from `first` on. */

  int pack_forward_comm(int count, int *sent, double *buffer, int, int *) override {
    if (cargo == OWNERS) {
      for (int k = 0; k < count; k++) buffer[k] = owners[sent[k]];
      return count;
    }
    return count ? pack(asked[sent], buffer) : 0;
  }

  void unpack_forward_comm(int count, int first, double *buffer) override {
    if (cargo == OWNERS) return void(std::copy_n(buffer, count, owners.data() + first));
    const char *from = reinterpret_cast<char *>(buffer);
    for (const int32_t row : ghost_rows(count, first)) std::memcpy(start + row * stride, from, bytes), from += bytes;
  }

  int pack_reverse_comm(int count, int first, double *buffer) override {
    if (cargo != REQUESTS) return pack(ghost_rows(count, first), buffer);
    for (int k = 0; k < count; k++) buffer[k] = work->atom_of[first + k] >= 0;
    return count;
  }

  void unpack_reverse_comm(int count, int *sent, double *buffer) override {
    if (count && cargo == FLOATS) add(asked[sent], reinterpret_cast<float *>(buffer));
    if (count && cargo == DOUBLES) add(asked[sent], buffer);
    for (int k = 0; cargo == REQUESTS && k < count; k++) {
      if (buffer[k]) asked[sent].push_back(potential_atom(work, &given, sent[k]));
    }
  }

 private:
  struct work *work;
  struct particles given = {};
  std::vector<int> element_labels, labels, contributes, stands_for;
  std::vector<double> owners; /* each particle's rank and its number there, as one number; -1 outside the model */
  std::map<const int *, std::vector<int32_t>> asked; /* for each list of sent particles, the rows that are wanted */

  /* What the current message carries. Of rows, it has `bytes` of each, which lie `stride` apart. */
  enum { OWNERS, REQUESTS, FLOATS, DOUBLES } cargo = OWNERS;
  char *start = nullptr;
  size_t stride = 0, bytes = 0;

  void refuse(const std::string &reason) { error->all(FLERR, "Pair style " STYLE ": " + reason); }

  void check(const char *problem) {
    if (problem) error->one(FLERR, std::string("Pair style " STYLE ": ") + problem);
  }

  /* The word's place among the names, of which some may be null. */
  int place_of(const std::string &word, const std::vector<const char *> &names, const std::string &kind) {
    std::string known;
    for (size_t k = 0; k < names.size(); k++) {
      if (names[k] && word == names[k]) return static_cast<int>(k);
      if (names[k]) known += std::string(" ") + names[k];
    }
    refuse("`" + word + "` is no " + kind + "; the model has" + (known.empty() ? " none" : known));
    return 0;
  }

  /* LAMMPS leaves a bonded pair out of the neighbour lists if its factors are 0.
     The atoms of `atom_style template` do not list their bonds, and so are taken to have some. */
  void check_bonds() {
    for (int k = 0; k < list->inum; k++) {
      static const int SOME[3] = {1, 2, 3};
      const int *const counts = atom->molecular == Atom::TEMPLATE ? SOME : atom->nspecial[list->ilist[k]];
      for (int apart = 1; apart <= 3; apart++) {
        if (!neighbor->special_flag[apart] && counts[apart - 1] > (apart > 1 ? counts[apart - 2] : 0)) {
          check("it would not see bonded neighbours; give `special_bonds lj/coul` factors above 0, such as 1e-100");
        }
      }
    }
  }

  void describe_particles() {
    const int count = atom->nlocal + atom->nghost;
    const double here = std::ldexp(comm->me, 31);
    labels.resize(count), stands_for.resize(count), contributes.assign(count, 0), owners.assign(count, -1);
    for (int k = 0; k < list->inum; k++) {
      const int i = list->ilist[k];
      if (map[atom->type[i]] >= 0) contributes[i] = 1, owners[i] = here + i;
    }
    cargo = OWNERS, comm->forward_comm(this);
    for (int i = 0; i < count; i++) {
      const bool is_own = owners[i] >= here && owners[i] < here + atom->nlocal;
      stands_for[i] = is_own ? static_cast<int>(owners[i] - here) : owners[i] < 0 ? -1 : i;
      labels[i] = owners[i] < 0 ? -1 : element_labels[map[atom->type[i]]];
    }
    const double electron_volt = force->boltz / 8.617343e-5; /* Boltzmann's constant, as `units metal` has it */
    given = {count, labels.data(), contributes.data(), stands_for.data(), count ? atom->x[0] : nullptr,
             1 / force->angstrom, electron_volt, list, neighbours, NEIGHMASK};
  }

  static int neighbours(const void *simulator, int particle, int *count, const int **near) {
    const auto *const list = static_cast<const NeighList *>(simulator);
    *count = list->numneigh[particle], *near = list->firstneigh[particle];
    return 0;
  }

  template <bool to_ghosts> static void exchange(void *simulator, void *rows, size_t width, size_t size) {
    auto *const pair = static_cast<PairModel *>(simulator);
    pair->cargo = size == sizeof(float) ? FLOATS : DOUBLES, pair->stride = width * size;
    for (size_t done = 0; done < pair->stride; done += pair->bytes) {
      pair->start = static_cast<char *>(rows) + done;
      pair->bytes = std::min(pair->stride - done, WIDEST * sizeof(double));
      to_ghosts ? pair->comm->forward_comm(pair) : pair->comm->reverse_comm(pair);
    }
  }

  static int largest(void *simulator, int number) {
    auto *const pair = static_cast<PairModel *>(simulator);
#ifdef SERIAL
    if (pair->comm->nprocs > 1) pair->refuse("it was made without MPI; run `make -B plugin` with mpicxx on the PATH");
#else
    MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_INT, MPI_MAX, pair->world);
#endif
    return number;
  }

  std::vector<int32_t> ghost_rows(int count, int first) const {
    std::vector<int32_t> rows;
    for (int i = first; i < first + count; i++) {
      if (work->atom_of[i] >= 0) rows.push_back(work->atom_of[i]);
    }
    return rows;
  }

  int pack(const std::vector<int32_t> &rows, double *buffer) const {
    char *to = reinterpret_cast<char *>(buffer);
    for (const int32_t row : rows) std::memcpy(to, start + row * stride, bytes), to += bytes;
    return static_cast<int>((rows.size() * bytes + sizeof(double) - 1) / sizeof(double));
  }

  template <typename Number> void add(const std::vector<int32_t> &rows, const Number *from) const {
    for (const int32_t row : rows) {
      Number *const to = reinterpret_cast<Number *>(start + row * stride);
      for (size_t k = 0; k < bytes / sizeof(Number); k++) to[k] += *from++;
    }
  }
};

void *create(void *lmp) { return static_cast<Pair *>(new PairModel(static_cast<LAMMPS *>(lmp))); }

/* `lammpsplugin_t` of LAMMPS's lammpsplugin.h, which is not among the headers that it installs. */
struct Plugin {
  const char *version, *style, *name, *info, *author;
  void *(*create)(void *);
  void *handle;
};

/* The Makefile gives RELEASE as "22 Jul 2025", "2025.7.22" or "20250722". */
int release_of_headers() {
  int year = 0, month = 0, day = 0;
  if (std::sscanf(RELEASE, "%d.%d.%d", &year, &month, &day) == 3) return 10000 * year + 100 * month + day;
  return year > 31 ? year : utils::date2num(RELEASE);
}

}  // namespace

/* LAMMPS itself would load a plugin from another release, whose classes are laid out differently. */
extern "C" void lammpsplugin_init(void *lmp, void *handle, void *add) {
  const int release = lammps_version(lmp);
  if (release != release_of_headers() || lammps_extract_setting(lmp, "tagint") != sizeof(tagint)) {
    static_cast<LAMMPS *>(lmp)->error->all(
        FLERR, "Pair style " STYLE " was made with the headers of LAMMPS " RELEASE ", which do not fit this one (" +
                   std::to_string(release) + "); run `make -B plugin` with its own, and any -DLAMMPS_BIGBIG in CXXFLAGS");
  }
  Plugin plugin = {nullptr, "pair", STYLE, "pair style " STYLE, "emlpc", create, handle};
  reinterpret_cast<void (*)(Plugin *, void *)>(add)(&plugin, lmp);
}
