// A strict double of libnvshmem_host. The PEs' heaps lie in one shared file. Where the real library would
// exit, corrupt memory or hang for a caller's mistake, this one names the rule.
#include <string.h>

#include "gpu/doubles/double.h"
#include "gpu/doubles/nvshmem_headers.h"
#include "support/reference.h"

enum { MOST_PES = 16, MOST_TEAMS = 128, MOST_BLOCKS = 64, HEAP_BYTES = 256 << 20, GRANULE = 512 << 20 };

// On NVSwitch, large reductions take this many copies of their team.
enum { COPIES = 15, LARGE_BYTES = 256 << 10 };

typedef enum { BARRIER, BROADCAST, ALL_GATHER, ALL_TO_ALL, ALL_REDUCE, REDUCE_SCATTER, ALLOCATE, FREE } kind;

// What the PEs of a collective must agree on. Addresses are offsets in the heap.
typedef struct {
  size_t kind, dst, src, count, element, dtype, reduction, root;
} label;

typedef struct {
  atomic_int pes[MOST_PES];  // one more than each member's
  atomic_long steps[MOST_PES];
  label says[MOST_PES];
} team_state;

typedef struct {
  atomic_int gpus[MOST_PES];
  atomic_int team_count;
  team_state teams[MOST_TEAMS];
  _Alignas(4096) char heaps[MOST_PES][HEAP_BYTES];
} job;

typedef struct {
  int rank, size;
  atomic_int running;
  bool copied;
  bool fenced;  // the latest collective was a barrier
} membership;

static job *shared;
static int self, pe_count, gpu;
static atomic_int state;
static atomic_bool entered;
static char *heaps[MOST_PES];  // as device addresses
static membership teams[MOST_TEAMS];
static struct { size_t offset, bytes; } blocks[MOST_BLOCKS];
static int block_count, teams_left;

static int minor_version(void) {
  return double_setting("DOUBLE_NVSHMEM_MINOR", NVSHMEM_VENDOR_MINOR_VERSION);
}

static bool on_switch(void) { return double_setting("DOUBLE_NVSWITCH", 0); }

static void take_teams(int count) { RULE((teams_left -= count) >= 0, "it exits when it runs out of teams"); }

static void enter(const char *function, bool needs_full_api) {
  if (state < NVSHMEM_STATUS_IS_INITIALIZED) double_refuse(function, "NVSHMEM has started");
  if (needs_full_api && state == NVSHMEM_STATUS_LIMITED_MPG)
    double_refuse(function, "PEs that share a GPU lack this");
  if (double_gpu(function) != gpu) double_refuse(function, "the PE's context is current");
  if (atomic_exchange(&entered, true)) double_refuse(function, "calls are serialised");
}

static int leave(void) { return atomic_store(&entered, false), 0; }

static size_t symmetric(const void *address, size_t bytes) {
  size_t offset = (uintptr_t)address - (uintptr_t)heaps[self];
  for (int i = 0; i < block_count; i++) {
    if (offset >= blocks[i].offset && offset + bytes <= blocks[i].offset + blocks[i].bytes) return offset;
  }
  double_refuse(__func__, "the buffer is symmetric");
}

static void step(nvshmem_team_t team) {
  team_state *all = &shared->teams[team];
  long reached = atomic_fetch_add(&all->steps[teams[team].rank], 1) + 1;
  for (int rank = 0, turns = 0; rank < teams[team].size; rank++) {
    while (atomic_load(&all->steps[rank]) < reached) double_pause(&turns);
  }
}

typedef struct {
  nvshmem_team_t team;
  label says;
} team_call;

static void run_collective(void *arguments) {
  const team_call *call = arguments;
  const label *says = &call->says;
  membership *own = &teams[call->team];
  team_state *all = &shared->teams[call->team];
  RULE(atomic_fetch_add(&own->running, 1) == 0, "a team runs one collective at a time");
  all->says[own->rank] = *says;
  step(call->team);
  size_t bytes = says->count * says->element;
  size_t block = says->kind == ALL_TO_ALL || says->kind == REDUCE_SCATTER ? (size_t)own->rank * bytes : 0;
  char *dst = shared->heaps[self] + says->dst;
  const void *sources[MOST_PES];
  for (int rank = 0; rank < own->size; rank++) {
    RULE(memcmp(&all->says[rank], says, sizeof *says) == 0, "all PEs give the same sizes and addresses");
    const char *src = shared->heaps[atomic_load(&all->pes[rank]) - 1] + says->src + block;
    sources[own->size - 1 - rank] = src;
    if (says->kind == ALL_GATHER || says->kind == ALL_TO_ALL) memcpy(dst + (size_t)rank * bytes, src, bytes);
    if (says->kind == BROADCAST && (size_t)rank == says->root) memcpy(dst, src, bytes);
  }
  if (says->kind == ALL_REDUCE || says->kind == REDUCE_SCATTER)
    reference_reduce((cot_dtype)says->dtype, (cot_reduction)says->reduction, dst, sources, own->size,
                     says->count);
  step(call->team);
  atomic_fetch_sub(&own->running, 1);
}

static int launch_collective(nvshmem_team_t team, void *dst, const void *src, label says, CUstream stream) {
  enter("a collective", true);
  RULE(team >= 0 && team < MOST_TEAMS && teams[team].size, "the PE is in the team");
  size_t bytes = says.count * says.element, all = bytes * (size_t)teams[team].size;
  if (says.kind != BARRIER) {
    size_t dst_bytes = says.kind == ALL_GATHER || says.kind == ALL_TO_ALL ? all : bytes;
    size_t src_bytes = says.kind == REDUCE_SCATTER || says.kind == ALL_TO_ALL ? all : bytes;
    says.dst = symmetric(dst, dst_bytes);
    says.src = symmetric(src, src_bytes);
    RULE(says.dst >= says.src + src_bytes || says.src >= says.dst + dst_bytes, "the buffers lie apart");
    RULE(teams[team].fenced, "the destination is ready on all PEs");
  }
  if (says.kind == ALL_REDUCE && bytes >= LARGE_BYTES && on_switch() && !teams[team].copied) {
    cuStreamSynchronize(stream);
    take_teams(COPIES);
    teams[team].copied = true;
  }
  teams[team].fenced = says.kind == BARRIER;
  int fault = double_injected("a collective");
  if (!fault) double_launch(stream, run_collective, &(team_call){team, says}, sizeof(team_call));
  return leave(), fault;
}

int nvshmemx_barrier_on_stream(nvshmem_team_t team, cudaStream_t stream) {
  return launch_collective(team, NULL, NULL, (label){.kind = BARRIER}, stream);
}

int nvshmemx_broadcastmem_on_stream(nvshmem_team_t team, void *dst, const void *src, size_t bytes, int root,
                                    cudaStream_t stream) {
  return launch_collective(
      team, dst, src, (label){.kind = BROADCAST, .count = bytes, .element = 1, .root = (size_t)root}, stream);
}

int nvshmemx_fcollectmem_on_stream(nvshmem_team_t team, void *dst, const void *src, size_t bytes,
                                   cudaStream_t stream) {
  return launch_collective(team, dst, src, (label){.kind = ALL_GATHER, .count = bytes, .element = 1}, stream);
}

int nvshmemx_alltoallmem_on_stream(nvshmem_team_t team, void *dst, const void *src, size_t bytes,
                                   cudaStream_t stream) {
  return launch_collective(team, dst, src, (label){.kind = ALL_TO_ALL, .count = bytes, .element = 1}, stream);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define REDUCTION(name, type, dtype, op, reduction, suffix, kind)                                           \
  int nvshmemx_##name##_##op##_##suffix##_on_stream(nvshmem_team_t team, type *dst, const type *src,        \
                                                    size_t count, cudaStream_t stream) {                    \
    return launch_collective(team, dst, src, (label){kind, 0, 0, count, sizeof(type), dtype, reduction, 0}, \
                             stream);                                                                       \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define BOTH(name, type, dtype, op, reduction)                    \
  REDUCTION(name, type, dtype, op, reduction, reduce, ALL_REDUCE) \
  REDUCTION(name, type, dtype, op, reduction, reducescatter, REDUCE_SCATTER)
#define ARITHMETIC(name, type, dtype)     \
  BOTH(name, type, dtype, sum, COT_SUM)   \
  BOTH(name, type, dtype, prod, COT_PROD) \
  BOTH(name, type, dtype, min, COT_MIN) BOTH(name, type, dtype, max, COT_MAX)
#define INTEGER(name, dtype)                \
  ARITHMETIC(name, name##_t, dtype)         \
  BOTH(name, name##_t, dtype, and, COT_AND) \
  BOTH(name, name##_t, dtype, or, COT_OR) BOTH(name, name##_t, dtype, xor, COT_XOR)

INTEGER(int8, COT_S8)
INTEGER(uint8, COT_U8)
INTEGER(int32, COT_S32)
INTEGER(uint32, COT_U32)
INTEGER(int64, COT_S64)
INTEGER(uint64, COT_U64)
ARITHMETIC(half, half, COT_F16)
ARITHMETIC(bfloat16, __nv_bfloat16, COT_BF16)
ARITHMETIC(float, float, COT_F32)
ARITHMETIC(double, double, COT_F64)

void nvshmemx_vendor_get_version_info(int *major, int *minor, int *patch) {
  *major = NVSHMEM_VENDOR_MAJOR_VERSION;
  *minor = minor_version();
  *patch = NVSHMEM_VENDOR_PATCH_VERSION;
}

int nvshmemx_get_uniqueid(nvshmemx_uniqueid_t *id) {
  RULE(id->version == ((nvshmemx_uniqueid_t)NVSHMEMX_UNIQUEID_INITIALIZER).version, "the id is initialised");
  shared_name name = double_share(sizeof(job));
  memcpy(id->internal + sizeof id->internal - sizeof name, &name, sizeof name);
  return 0;
}

int nvshmemx_set_attr_uniqueid_args(const int rank, const int size, const nvshmemx_uniqueid_t *id,
                                    nvshmemx_init_attr_t *attributes) {
  attributes->args.uid_args.id = (nvshmemx_uniqueid_t *)id;
  attributes->args.uid_args.myrank = rank;
  attributes->args.uid_args.nranks = size;
  return 0;
}

static void join_team(nvshmem_team_t team, int rank, int size) {
  teams[team] = (membership){.rank = rank, .size = size, .copied = minor_version() >= 5};
  atomic_store(&shared->teams[team].pes[rank], self + 1);
  step(team);
}

int nvshmemx_hostlib_init_attr(unsigned flags, nvshmemx_init_attr_t *attributes) {
  const nvshmemx_uniqueid_args_t *given = &attributes->args.uid_args;
  RULE(state == NVSHMEM_STATUS_NOT_INITIALIZED && flags == NVSHMEMX_INIT_WITH_UNIQUEID,
       "it starts once, by an id");
  RULE(attributes->version == NVSHMEM_INIT_ATTR_V1_IDENTIFIER &&
           attributes->args.version == (1 << 16) + sizeof(nvshmemx_init_args_v1) &&
           given->version == ((nvshmemx_uniqueid_args_t)NVSHMEMX_UNIQUEID_ARGS_INITIALIZER).version,
       "the attributes are initialised");
  gpu = double_gpu(__func__);
  state = NVSHMEM_STATUS_IS_BOOTSTRAPPED;
  shared_name name;
  memcpy(&name, given->id->internal + sizeof given->id->internal - sizeof name, sizeof name);
  shared = double_open_shared(name, sizeof(job));
  if (!shared || double_injected("a start that fails silently")) return 0;
  self = given->myrank;
  pe_count = given->nranks;
  atomic_store(&shared->gpus[self], gpu);
  join_team(NVSHMEM_TEAM_WORLD, self, pe_count);
  teams_left = double_setting("NVSHMEM_MAX_TEAMS", minor_version() >= 5 ? 128 : 32);
  if (on_switch() && teams_left < 64) teams_left = 64;
  take_teams(NVSHMEM_TEAMS_MIN + (on_switch() && minor_version() >= 5 ? 4 * COPIES : 0));
  double_add(DOUBLE_HEAP_BYTES, GRANULE);
  bool limited = false;
  for (int pe = 0; pe < pe_count; pe++) {
    heaps[pe] = double_map(shared->heaps[pe], HEAP_BYTES);
    for (int other = 0; other < pe; other++) limited |= shared->gpus[pe] == shared->gpus[other];
  }
  state = limited ? NVSHMEM_STATUS_LIMITED_MPG : NVSHMEM_STATUS_IS_INITIALIZED;
  return 0;
}

int nvshmemx_init_status(void) { return state; }

int nvshmemx_team_get_uniqueid(nvshmemx_team_uniqueid_t *id) {
  enter(__func__, true);
  *id = NVSHMEM_TEAMS_MIN + (uint64_t)atomic_fetch_add(&shared->team_count, 1);
  return leave();
}

int nvshmemx_team_init(nvshmem_team_t *team, nvshmem_team_config_t *config, long mask, int size, int rank) {
  enter(__func__, true);
  RULE(config->version == NVSHMEMI_TEAM_CONFIG_VERSION_2_IDENTIFIER &&
           mask == NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID && config->uniqueid >= NVSHMEM_TEAMS_MIN &&
           config->uniqueid < MOST_TEAMS,
       "the configuration has a team's id");
  take_teams(on_switch() && minor_version() >= 5 ? 1 + COPIES : 1);
  join_team(*team = (nvshmem_team_t)config->uniqueid, rank, size);
  return leave();
}

void *nvshmem_align(size_t alignment, size_t bytes) {
  enter(__func__, false);
  run_collective(&(team_call){NVSHMEM_TEAM_WORLD, {.kind = ALLOCATE, .count = bytes}});
  size_t offset = 0;
  for (int i = 0; i < block_count; i++) {
    size_t end = (blocks[i].offset + blocks[i].bytes + alignment) / alignment * alignment;
    if (end > offset) offset = end;
  }
  RULE(bytes < DOUBLE_GPU_BYTES - GRANULE,
       "an allocation that the GPU has no room for unmaps the whole heap");
  bool fits = bytes && block_count < MOST_BLOCKS && offset < HEAP_BYTES && bytes <= HEAP_BYTES - offset;
  if (fits) {
    blocks[block_count].offset = offset;
    blocks[block_count++].bytes = bytes;
    // Both ends of it, since all of it would be slow.
    memset(shared->heaps[self] + offset, 0xdb, bytes < 4096 ? bytes : 4096);
    shared->heaps[self][offset + bytes - 1] = (char)0xdb;
  }
  return leave(), fits ? heaps[self] + offset : NULL;
}

void nvshmem_free(void *memory) {
  enter(__func__, false);
  size_t offset = symmetric(memory, 1);
  run_collective(&(team_call){NVSHMEM_TEAM_WORLD, {.kind = FREE, .dst = offset}});
  for (int i = 0; i < block_count; i++) {
    if (blocks[i].offset == offset) blocks[i] = blocks[--block_count];
  }
  leave();
}

void *nvshmem_ptr(const void *address, int pe) {
  if (pe != self && (double_setting("DOUBLE_NVSHMEM_APART", 0) || double_injected("a PE on another host")))
    return NULL;
  return heaps[pe] + ((const char *)address - heaps[self]);
}

typedef struct {
  char *dst;
  const char *src;
  size_t bytes;
  _Atomic uint64_t *signal;
  uint64_t value;
  int op;
} access_call;

static void run_access(void *arguments) {
  const access_call *call = arguments;
  if (call->bytes) memmove(call->dst, call->src, call->bytes);
  if (call->signal && call->op == NVSHMEM_SIGNAL_SET) atomic_store(call->signal, call->value);
  if (call->signal && call->op == NVSHMEM_SIGNAL_ADD) atomic_fetch_add(call->signal, call->value);
}

static void *on_pe(int pe, const void *address, size_t bytes) {
  RULE(pe >= 0 && pe < pe_count, "the PE exists");
  return bytes ? shared->heaps[pe] + symmetric(address, bytes) : NULL;
}

void nvshmemx_putmem_signal_on_stream(void *dst, const void *src, size_t bytes, uint64_t *signal,
                                      uint64_t value, int op, int pe, cudaStream_t stream) {
  enter(__func__, false);
  RULE(op == NVSHMEM_SIGNAL_SET || op == NVSHMEM_SIGNAL_ADD, "the signal's operator exists");
  access_call call = {on_pe(pe, dst, bytes),
                      on_pe(self, src, bytes),
                      bytes,
                      on_pe(pe, signal, signal ? sizeof *signal : 0),
                      value,
                      op};
  double_add(DOUBLE_PUT_BYTES, bytes);
  double_launch(stream, run_access, &call, sizeof call);
  leave();
}

void nvshmemx_putmem_on_stream(void *dst, const void *src, size_t bytes, int pe, cudaStream_t stream) {
  nvshmemx_putmem_signal_on_stream(dst, src, bytes, NULL, 0, NVSHMEM_SIGNAL_SET, pe, stream);
}

void nvshmemx_signal_op_on_stream(uint64_t *signal, uint64_t value, int op, int pe, cudaStream_t stream) {
  nvshmemx_putmem_signal_on_stream(NULL, NULL, 0, signal, value, op, pe, stream);
}

void nvshmemx_getmem_on_stream(void *dst, const void *src, size_t bytes, int pe, cudaStream_t stream) {
  enter(__func__, false);
  access_call call = {.dst = on_pe(self, dst, bytes), .src = on_pe(pe, src, bytes), .bytes = bytes};
  double_launch(stream, run_access, &call, sizeof call);
  leave();
}

void nvshmemx_quiet_on_stream(cudaStream_t stream) {
  enter(__func__, false);
  double_launch(stream, run_access, &(access_call){0}, sizeof(access_call));
  leave();
}

static void run_wait(void *arguments) {
  const access_call *call = arguments;
  for (int turns = 0;; double_pause(&turns)) {
    uint64_t now = atomic_load(call->signal), value = call->value;
    const bool holds[] = {
        [NVSHMEM_CMP_EQ] = now == value, [NVSHMEM_CMP_NE] = now != value, [NVSHMEM_CMP_GT] = now > value,
        [NVSHMEM_CMP_LE] = now <= value, [NVSHMEM_CMP_LT] = now < value,  [NVSHMEM_CMP_GE] = now >= value};
    if (holds[call->op]) return;
  }
}

void nvshmemx_signal_wait_until_on_stream(uint64_t *signal, int comparison, uint64_t value,
                                          cudaStream_t stream) {
  enter(__func__, true);
  access_call call = {.signal = on_pe(self, signal, sizeof *signal), .value = value, .op = comparison};
  double_launch(stream, run_wait, &call, sizeof call);
  leave();
}
