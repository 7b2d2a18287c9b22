#include <stdlib.h>

#include "backends/shm/shm.h"

cot_status mailbox_init(mailbox *box, int size) {
  box->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  box->by_rank = calloc(2 * (size_t)size, sizeof(peer_link *));
  if (!box->by_rank) return FAIL(COT_OUT_OF_MEMORY, "no memory for a communicator");
  box->links = box->by_rank + size;
  return COT_OK;
}

void mailbox_destroy(mailbox *box) {
  messages_drop(box);
  shelf_close(&box->early);
  for (int i = 0; i < box->link_count; i++) {
    mapping_release(box->links[i]->out_map);
    mapping_release(box->links[i]->in_map);
    free(box->links[i]);
  }
  free(box->by_rank);
}

static void retire(mailbox *box, transfer_batch *batch) {
  *(batch->previous ? &batch->previous->next : &box->batches) = batch->next;
  if (batch->next) batch->next->previous = batch->previous;
  box->unattended -= batch->event != NULL;
  batch->next = box->finished;
  box->finished = batch;
}

void mailbox_finish(mailbox *box, transfer *done) {
  done->stage = STAGE_DONE;
  if (--done->batch->unfinished == 0) retire(box, done->batch);
}

static cot_status lost(shm_endpoint *shm, const transfer *request, cot_status status) {
  text name = {0};
  transfer_describe(request, &name);
  return FAIL(status, "%s on rank %d: %s", name.chars, shm->rank, cot_last_error());
}

// What a rank wrote before it went is still delivered, so its channel is read between two looks.
static cot_status check_peers(shm_endpoint *shm) {
  for (transfer_batch *batch = shm->mail.batches; batch; batch = batch->next) {
    for (transfer *request = batch->transfers; request < batch->transfers + batch->count; request++) {
      int peer = request->peer;
      if (request->stage == STAGE_DONE || group_check_source(&shm->group, peer) == COT_OK) continue;
      TRY(messages_move(shm, true));
      // That may have retired any batch. Others that need the peer are found on the next look.
      if (request->stage == STAGE_DONE || request->peer != peer) return COT_OK;
      return lost(shm, request, group_check_source(&shm->group, peer));
    }
  }
  return COT_OK;
}

// Drops the lock and completes what has finished. After a failure, that is everything.
static void unlock(shm_endpoint *shm, cot_status status, const transfer_batch *own) {
  mailbox *box = &shm->mail;
  if (UNLIKELY(status != COT_OK)) {
    shm_fail(shm, status);
    messages_drop(box);
    while (box->batches) {
      box->batches->failed = true;
      retire(box, box->batches);
    }
  }
  transfer_batch *newest = box->finished;
  box->finished = NULL;
  pthread_mutex_unlock(&box->lock);

  transfer_batch *oldest = NULL;
  for (transfer_batch *older; newest; oldest = newest, newest = older) {
    older = newest->next;
    newest->next = oldest;
  }
  for (transfer_batch *batch = oldest, *next; batch; batch = next) {
    next = batch->next;
    cot_event *event = batch->event;
    cot_status outcome = batch->failed ? shm_status(shm) : COT_OK;
    bool awaited_by_another = batch != own;
    // Pairs with the acquire in mailbox_done. A blocking caller's batch may be gone after this.
    atomic_store_explicit(&batch->done, true, memory_order_release);
    if (awaited_by_another) bell_ring(&shm->group.self->mail);
    if (event) event_complete(event, outcome, outcome == COT_OK ? "" : cot_last_error());
  }
}

static cot_status post_all(shm_endpoint *shm, transfer_batch *batch) {
  TRY(shm_status(shm));
  for (transfer *request = batch->transfers; request < batch->transfers + batch->count; request++) {
    request->batch = batch;
    request->moved = 0;
    request->stage = STAGE_NEW;
    // A short send would otherwise complete without anybody noticing that its receiver is gone.
    if (request->direction == COT_SEND && UNLIKELY(member_gone(&shm->group.table->members[request->peer]))) {
      return lost(shm, request, group_check_rank(&shm->group, request->peer));
    }
    TRY(messages_post(shm, request));
  }
  return batch->unfinished ? messages_move(shm, false) : COT_OK;
}

static void count_visit(mailbox *box) {
  atomic_store_explicit(&box->caller_visits,
                        atomic_load_explicit(&box->caller_visits, memory_order_relaxed) + 1,
                        memory_order_relaxed);
}

void mailbox_start(shm_endpoint *shm, transfer_batch *batch) {
  mailbox *box = &shm->mail;
  batch->unfinished = batch->count;
  batch->failed = false;
  batch->previous = NULL;
  pthread_mutex_lock(&box->lock);
  batch->next = box->batches;
  if (batch->next) batch->next->previous = batch;
  box->batches = batch;
  box->unattended += batch->event != NULL;
  count_visit(box);
  cot_status status = post_all(shm, batch);
  if (box->unattended && !atomic_load_explicit(&box->watched, memory_order_relaxed)) {
    atomic_store(&box->watched, true);
    bell_ring(&shm->group.self->summons);
  }
  unlock(shm, status, batch->event ? NULL : batch);
}

bool mailbox_pump(shm_endpoint *shm, pump_kind kind, const transfer_batch *own) {
  mailbox *box = &shm->mail;
  pthread_mutex_lock(&box->lock);
  uint64_t before = atomic_load_explicit(&box->records_moved, memory_order_relaxed);
  cot_status status = shm_status(shm);
  if (status == COT_OK) status = messages_move(shm, kind == PUMP_BACKGROUND);
  if (status == COT_OK && kind != PUMP_QUICK) status = check_peers(shm);
  bool moved = atomic_load_explicit(&box->records_moved, memory_order_relaxed) != before;
  if (moved && kind != PUMP_BACKGROUND) count_visit(box);
  unlock(shm, status, own);
  return moved;
}

void mailbox_cancel(shm_endpoint *shm) {
  pthread_mutex_lock(&shm->mail.lock);
  unlock(shm, shm->mail.batches ? COT_CANCELLED : COT_OK, NULL);
}
