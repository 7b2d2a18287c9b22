#include "bootstrap/job.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/process.h"
#include "base/procfs.h"
#include "base/settings.h"
#include "bootstrap/launcher.h"
#include "bootstrap/pmix.h"

// ---- The secret, which must be the same for all ranks of a job, and differ between jobs.

static void mix_in_variables(secret *key, const char *const *names, size_t count) {
  for (size_t i = 0; i < count && names[i]; i++) {
    const char *value = setting_text(names[i]);
    if (value) *key = secret_derive(key, names[i], value, strlen(value));
  }
}

static void mix_in_starter(secret *key, int pid) {
  process_status status = {0};
  procfs_process(pid, &status);
  uint64_t starter[] = {(uint64_t)pid, status.start_time, geteuid()};
  *key = secret_derive(key, "starter", starter, sizeof starter);
}

// No variable names a job of Hydra's, but its proxies on all hosts are told the same port of their mpiexec.
static bool mix_in_hydra_job(secret *key, int proxy) {
  char arguments[2048] = "";
  if (!procfs_read(arguments, sizeof arguments - 1, "/proc/%d/cmdline", proxy)) return false;
  for (const char *at = arguments; *at; at += strlen(at) + 1) {
    if (strcmp(at, "--control-port") != 0) continue;
    const char *port = at + strlen(at) + 1;
    *key = secret_derive(key, "hydra", port, strlen(port));
    return true;
  }
  return false;
}

// The token that `coterie run` makes is that job's, and says nothing about the jobs that its ranks start.
static bool has_own_token(const launch_info *found) {
  return setting_text("COTERIE_TOKEN") &&
         (found->launcher->family == LAUNCHER_COTERIE || !setting_text("COTERIE_LAUNCHER"));
}

static secret key_from_variables(const launch_info *found, const join_params *params) {
  const launcher *kind = found->launcher;
  secret key = {{0}};
  mix_in_variables(&key, (const char *[]){"COTERIE_TOKEN", "I_MPI_HYDRA_UUID"},
                   kind->family == LAUNCHER_HYDRA ? 2 : 1);
  mix_in_variables(&key, kind->job, LENGTH_OF(kind->job));
  bool named = kind->family != LAUNCHER_HYDRA || mix_in_hydra_job(&key, found->starter) ||
               !setting_text("MPI_LOCALNRANKS");
  if (params->address && !params->address_is_hint)
    key = secret_derive(&key, "address", params->address, strlen(params->address));
  if (params->address && setting_text("COTERIE_TOKEN")) return key;
  // All ranks are on this host.
  mix_in_variables(&key, kind->host_job, LENGTH_OF(kind->host_job));
  if (!named || !has_own_token(found)) mix_in_starter(&key, found->starter);
  return key;
}

// ---- Where the ranks are.

// Sets `reason` if the launcher says that there are several hosts.
static cot_status read_size(const launch_info *found, int *size, text *reason) {
  const launcher *kind = found->launcher;
  int value = 0;
  if (!kind->size) {
    TRY(pmix_job_sizes(found->starter, size, &value));
    if (value != *size) text_append(reason, "PMIx puts %d ranks on this host", value);
    return COT_OK;
  }
  TRY(setting_integer(kind->size, 1, INT_MAX, size));
  bool counts_ranks = kind->local_size && setting_text(kind->local_size);
  const char *variable = counts_ranks ? kind->local_size : kind->hosts;
  if (!variable || !setting_text(variable)) return COT_OK;
  TRY(setting_integer(variable, 1, INT_MAX, &value));
  if (value != (counts_ranks ? *size : 1)) text_append(reason, "%s is %d", variable, value);
  return COT_OK;
}

// torchrun's own port is taken. This one lies below those that the kernel hands out.
static cot_status use_torchruns_address(join_params *params, text *address) {
  enum { FIRST_PORT = 20000, PORT_COUNT = 9000 };
  int port = 0;
  TRY(setting_integer("MASTER_PORT", 1, UINT16_MAX, &port));
  const char *host = setting_text("MASTER_ADDR");
  text_append(address, "%.*s:%d", (int)strcspn(host, "\r\n"), host, FIRST_PORT + port % PORT_COUNT);
  params->address = address->chars;
  params->address_source = "MASTER_ADDR";
  params->address_is_hint = true;
  return COT_OK;
}

// Whether MASTER_ADDR could lead another host here. One that has yet to resolve might.
static bool master_may_be_remote(void) {
  text address = {0};
  text_append(&address, "%s:1", setting_text("MASTER_ADDR"));
  address_list found;
  return address_is_host_name(address.chars) ||
         (address_resolve(address.chars, "", &found) == COT_OK && !address_is_loopback(&found.items[0]));
}

static cot_status refuse_hosts(const launch_info *found, const join_params *params, const text *reason) {
  if (params->address) {
    return FAIL(COT_INVALID_ARGUMENT,
                "%s, so the job spans several hosts. Give every rank the same secret in COTERIE_TOKEN",
                reason->chars);
  }
  return FAIL(
      COT_INVALID_ARGUMENT,
      "%s, so the job spans several hosts. Give every rank COTERIE_ADDR, a host:port at which "
      "rank 0 can listen, and the same secret in COTERIE_TOKEN%s",
      reason->chars,
      found->launcher->hosts && setting_text(found->launcher->hosts) ? "; or use srun --mpi=pmix" : "");
}

static cot_status choose_meeting(const launch_info *found, const text *reason, join_params *params,
                                 job_storage *storage) {
  if (!params->address) {
    params->address = setting_text(params->address_source = "COTERIE_ADDR");
    TRY(address_check(params->address, params->address_source));
  }
  bool spans_hosts = reason->length > 0;
  // Those who set torchrun's variables by other means often leave out the number of ranks on a host.
  bool uncounted = !setting_text("LOCAL_WORLD_SIZE") && has_own_token(found);
  bool has_master = found->launcher->family == LAUNCHER_TORCHRUN && setting_text("MASTER_ADDR") &&
                    setting_text("MASTER_PORT");
  if (has_master && !params->address && (spans_hosts || (uncounted && master_may_be_remote())))
    TRY(use_torchruns_address(params, &storage->address));
  bool given = params->address && setting_text("COTERIE_TOKEN");
  bool pretend_hosts = !params->address && setting_text("COTERIE_HOST_ID") && params->size > 1;
  if (found->pmix && !given && (spans_hosts || pretend_hosts)) {
    TRY(pmix_share_contact(found->starter, params, &params->key, &storage->contact));
    if (params->address) return COT_OK;
    address_describe(&storage->contact.bound, &storage->address);
    params->address = storage->address.chars;
    params->contact = &storage->contact;
    return COT_OK;
  }
  if (spans_hosts && !given) return refuse_hosts(found, params, reason);
  params->key = key_from_variables(found, params);
  return COT_OK;
}

static cot_status read_launch(join_params *params, job_storage *storage) {
  static atomic_uint groups_joined;
  launch_info found;
  TRY(launcher_find(&found));
  params->size = 1;
  params->rank = found.rank;
  if (!found.launcher) return COT_OK;
  // Before PMIx is asked anything, since its server takes whoever calls for the rank.
  int size = 0;
  if (found.launcher->size) TRY(setting_integer(found.launcher->size, 1, INT_MAX, &size));
  if (size != 1) TRY(launcher_refuse_subprocess(&found));
  text reason = {0};
  *storage = (job_storage){0};
  cot_status status = read_size(&found, &params->size, &reason);
  if (status == COT_OK) status = choose_meeting(&found, &reason, params, storage);
  if (found.pmix) pmix_disconnect();
  TRY(status);
  if (found.launcher->family == LAUNCHER_COTERIE && exits_find(&storage->exits) &&
      storage->exits.pid == found.starter && storage->exits.job_size == params->size)
    params->exits = &storage->exits;
  unsigned number = atomic_fetch_add(&groups_joined, 1);
  params->key = secret_derive(&params->key, "group", &number, sizeof number);
  return COT_OK;
}

cot_status job_next_group(join_params *params, job_storage *storage) {
  TRY(read_launch(params, storage));
  // Nothing in the environment need tell two programs of one rank apart, and their cliques could then meet.
  return params->size == 1 ? process_random(&params->key, sizeof params->key) : COT_OK;
}
