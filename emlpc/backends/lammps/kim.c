/* The model for `pair_style kim`: the routines of the KIM API, version 2. Each gives 0 if it succeeds. */

#include <stdlib.h>

#include "KIM_CollectionItemType.h"
#include "KIM_ModelHeaders.h"
#include "potential.h"

/* `pair_style kim` finds the virial from the forces, and takes it to be symmetric. */
#if HAS_TORQUE
#error "this energy changes when the atoms are rotated, so pair_style kim would get wrong shear stresses: use make plugin"
#endif

struct model {
  double angstroms, electron_volt; /* in one of the simulator's lengths; in the simulator's energies */
  double reach, cutoff;            /* in the simulator's lengths */
  int skips_ghosts;                /* whether it needs no ghost's neighbours */
};

/* What the simulator asks for. Each may be NULL. */
struct results {
  double *energy, *forces, *atom_energies, *virial, *atom_virials;
};

static void clear(double *numbers, size_t count) {
  for (size_t i = 0; numbers && i < count; i++) numbers[i] = 0;
}

/* KIM's virial is +dE/dstrain, in the order xx, yy, zz, yz, xz, xy. */
static void report(const struct work *work, size_t count, const struct results *out) {
  static const int TALLY[6] = {3, 4, 5, 8, 7, 6};
  clear(out->energy, 1), clear(out->atom_energies, count), clear(out->forces, 3 * count);
  clear(out->virial, 6), clear(out->atom_virials, 6 * count);
  for (size_t atom = 0; atom < work->atoms; atom++) {
    const size_t particle = (size_t)work->particle_of[atom];
    const double energy = atom < work->shell_sizes[0] ? work->energies[atom] : 0;
    const double *const tallies = work->tallies + work->width * atom;
    if (out->energy) *out->energy += energy;
    if (out->atom_energies) out->atom_energies[particle] = energy;
    for (int i = 0; out->forces && i < 3; i++) out->forces[3 * particle + i] = tallies[i];
    for (int k = 0; out->virial && k < 6; k++) out->virial[k] -= tallies[TALLY[k]];
    for (int k = 0; out->atom_virials && k < 6; k++) out->atom_virials[6 * particle + k] = -tallies[TALLY[k]];
  }
}

static int neighbours(const void *arguments, int particle, int *count, const int **near) {
  return KIM_ModelComputeArguments_GetNeighborList(arguments, 0, particle, count, near);
}

static int compute(const KIM_ModelCompute *handle, const KIM_ModelComputeArguments *arguments) {
#define GET(Type, name, place) \
  KIM_ModelComputeArguments_GetArgumentPointer##Type(arguments, KIM_COMPUTE_ARGUMENT_NAME_##name, place)
  int *count, *labels, *contributes;
  double *positions;
  struct results out;
  if (GET(Integer, numberOfParticles, &count) || GET(Integer, particleSpeciesCodes, &labels) ||
      GET(Integer, particleContributing, &contributes) || GET(Double, coordinates, &positions) ||
      GET(Double, partialEnergy, &out.energy) || GET(Double, partialForces, &out.forces) ||
      GET(Double, partialParticleEnergy, &out.atom_energies) || GET(Double, partialVirial, &out.virial) ||
      GET(Double, partialParticleVirial, &out.atom_virials)) {
    return 1;
  }
  void *buffer, *work;
  KIM_ModelCompute_GetModelBufferPointer(handle, &buffer);
  KIM_ModelComputeArguments_GetModelBufferPointer(arguments, &work);
  const struct model *const model = buffer;
  const struct particles given = {
    *count, labels, contributes, NULL, positions, model->angstroms, model->electron_volt, arguments, neighbours, -1,
  };
  const char *problem = potential_list(work, &given, 0);
  if (!problem) problem = potential_run(work, &given, NULL, out.virial || out.atom_virials);
  if (!problem) report(work, (size_t)*count, &out);
  if (problem) KIM_ModelCompute_LogEntry(handle, KIM_LOG_VERBOSITY_error, problem, __LINE__, __FILE__);
  return problem != NULL;
}

static int create_arguments(const KIM_ModelCompute *handle, KIM_ModelComputeArgumentsCreate *arguments) {
#define OFFER(name)                                                                                    \
  KIM_ModelComputeArgumentsCreate_SetArgumentSupportStatus(arguments, KIM_COMPUTE_ARGUMENT_NAME_##name, \
                                                           KIM_SUPPORT_STATUS_optional)
  (void)handle;
  if (OFFER(partialEnergy) || OFFER(partialForces) || OFFER(partialParticleEnergy) || OFFER(partialVirial) ||
      OFFER(partialParticleVirial)) {
    return 1;
  }
  struct work *const work = potential_new();
  KIM_ModelComputeArgumentsCreate_SetModelBufferPointer(arguments, work);
  return !work;
}

static int destroy_arguments(const KIM_ModelCompute *handle, KIM_ModelComputeArgumentsDestroy *arguments) {
  void *work;
  (void)handle;
  KIM_ModelComputeArgumentsDestroy_GetModelBufferPointer(arguments, &work);
  potential_free(work);
  return 0;
}

static int destroy(KIM_ModelDestroy *handle) {
  void *model;
  KIM_ModelDestroy_GetModelBufferPointer(handle, &model);
  free(model);
  return 0;
}

static int create(KIM_ModelCreate *handle, KIM_LengthUnit length, KIM_EnergyUnit energy,
                  KIM_ChargeUnit charge, KIM_TemperatureUnit temperature, KIM_TimeUnit time) {
#define CONVERT(lengths, energies, factor)                                                              \
  KIM_ModelCreate_ConvertUnit(KIM_LENGTH_UNIT_A, KIM_ENERGY_UNIT_eV, charge, temperature, time, length, \
                              is_erg ? KIM_ENERGY_UNIT_J : energy, charge, temperature, time, lengths,  \
                              energies, 0, 0, 0, factor)
#define ROUTINE(name, function)                                                                       \
  KIM_ModelCreate_SetRoutinePointer(handle, KIM_MODEL_ROUTINE_NAME_##name, KIM_LANGUAGE_NAME_c, 1, \
                                    (KIM_Function *)function)
  charge = KIM_CHARGE_UNIT_unused, temperature = KIM_TEMPERATURE_UNIT_unused, time = KIM_TIME_UNIT_unused;
  const int is_erg = KIM_EnergyUnit_Equal(energy, KIM_ENERGY_UNIT_erg); /* the API's own is 1e7 J, for 1e-7 */
  struct model own = {.skips_ghosts = SHELLS == 2};
  int failed = CONVERT(-1, 0, &own.angstroms) || CONVERT(0, 1, &own.electron_volt) ||
               KIM_ModelCreate_SetUnits(handle, length, energy, charge, temperature, time) ||
               KIM_ModelCreate_SetModelNumbering(handle, KIM_NUMBERING_zeroBased) ||
               ROUTINE(ComputeArgumentsCreate, create_arguments) || ROUTINE(Compute, compute) ||
               ROUTINE(ComputeArgumentsDestroy, destroy_arguments) || ROUTINE(Destroy, destroy);
  for (int k = 0; k < SPECIES && !failed; k++) {
    const KIM_SpeciesName name = KIM_SpeciesName_FromString(SPECIES_LABEL[k].name);
    failed = KIM_ModelCreate_SetSpeciesCode(handle, name, SPECIES_LABEL[k].label);
  }
  struct model *const model = failed ? NULL : malloc(sizeof *model);
  if (!model) return 1;

  *model = own;
  if (is_erg) model->electron_volt *= 1e7;
  model->reach = REACH / own.angstroms;
  model->cutoff = CUTOFF / own.angstroms;
  KIM_ModelCreate_SetModelBufferPointer(handle, model);
  KIM_ModelCreate_SetInfluenceDistancePointer(handle, &model->reach);
  KIM_ModelCreate_SetNeighborListPointers(handle, 1, &model->cutoff, &model->skips_ghosts);
  return 0;
}

/* What the KIM API looks up in a library: `SharedLibrarySchemaV2` of its KIM_SharedLibrarySchema.hpp. */
#pragma GCC visibility push(default)
int kim_shared_library_schema_version = 2;
struct schema {
  KIM_CollectionItemType item_type;
  const char *item_name;
  KIM_LanguageName language;
  KIM_Function *create;
  const char *driver_name;
  const void *specification_file;
  int parameter_file_count;
  const void *parameter_files;
  int metadata_file_count;
  const void *metadata_files;
} kim_shared_library_schema = {.item_name = "emlpc", .create = (KIM_Function *)create};
#pragma GCC visibility pop

/* The API's constants are variables, which C cannot put in an initialiser. */
__attribute__((constructor)) static void complete_schema(void) {
  kim_shared_library_schema.item_type = KIM_COLLECTION_ITEM_TYPE_portableModel;
  kim_shared_library_schema.language = KIM_LANGUAGE_NAME_c;
}
