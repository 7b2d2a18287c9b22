#include "agreement.h"

#include <stdlib.h>
#include <string.h>

#include "devices.h"

static cot_status disagree(const device_call *asked, int peer, const instruction *theirs) {
  bool alike = strcmp(asked->self.title, theirs->title) == 0;
  return call_fail(
      COT_MISMATCH,
      "rank %d (device %d) is in %s%s. All processes must run the same programs, in the same order",
      devices_process(peer), peer, alike ? "a different program, at its " : "", theirs->title);
}

// Two devices come to the groups that they share in the same order, so each queue needs a tag for each pair.
// The low bits of an id tell the devices of a process apart.
static int tag_for(const device_call *asked, int sender, int receiver) {
  enum { BITS = 15, MASK = (1 << BITS) - 1 };
  return (asked->queue << BITS | (sender & MASK)) << BITS | (receiver & MASK);
}

static cot_status send_instruction(cot_comm *processes, const device_call *asked, int peer) {
  return cot_send(processes, &asked->self, sizeof(instruction), COT_U8, devices_process(peer),
                  tag_for(asked, asked->device, peer), NULL, NULL);
}

static cot_status check_instruction(cot_comm *processes, const device_call *asked, int peer) {
  instruction theirs;
  TRY(cot_recv(processes, &theirs, sizeof theirs, COT_U8, devices_process(peer),
               tag_for(asked, peer, asked->device), NULL, NULL, NULL));
  return theirs.id == asked->self.id ? COT_OK : disagree(asked, peer, &theirs);
}

// The first member deals with all others, and they with it.
static cot_status with_partners(cot_comm *processes, const device_call *asked,
                                cot_status (*step)(cot_comm *, const device_call *, int peer)) {
  for (int rank = 0; rank < (asked->rank == 0 ? asked->size : 1); rank++) {
    int peer = asked->members[rank];
    if (devices_process(peer) != devices_process(asked->device)) TRY(step(processes, asked, peer));
  }
  return COT_OK;
}

cot_status agreement_before_group(cot_comm *processes, const device_call *asked) {
  // All speak before they listen, in case they disagree about who is first. Its second word says "all here".
  TRY(with_partners(processes, asked, send_instruction));
  TRY(with_partners(processes, asked, check_instruction));
  return with_partners(processes, asked, asked->rank == 0 ? send_instruction : check_instruction);
}

cot_status agreement_compare(cot_comm *comm, const device_call *asked, bool *agreed) {
  uint64_t greatest[2] = {asked->self.id, ~asked->self.id};
  cot_status status = cot_all_reduce(comm, greatest, greatest, 2, COT_U64, COT_MAX, NULL);
  *agreed = greatest[0] == ~greatest[1];
  return status;
}

cot_status agreement_explain(cot_comm *comm, const device_call *asked) {
  instruction *all;
  TRY(call_allocate((size_t)asked->size * sizeof *all, &all));
  cot_status status = cot_all_gather(comm, &asked->self, all, sizeof *all, COT_U8, NULL);
  if (status == COT_OK) {
    cot_barrier(comm, NULL);  // failing cancels the group, which must not be before all know why
    int rank = 0;
    while (all[rank].id == asked->self.id) rank++;
    status = disagree(asked, asked->members[rank], &all[rank]);
  }
  free(all);
  return status;
}
