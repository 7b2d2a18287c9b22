// The rank that reached the meeting socket first hands the shared file to the others. It never waits for any
// one connection, so a stranger cannot stall it.
#pragma once

#include "bootstrap/group.h"
#include "bootstrap/handshake.h"

enum { MOST_VISITORS = 64 };

typedef struct {
  int socket;
  int rank;  // COT_NO_RANK until it is admitted; it hangs up once it has entered the group
} visitor;

typedef struct {
  host_group *group;
  int listener;  // -1 once all ranks are admitted
  hello own;
  secret reply_proof;
  rank_set admitted;
  int answered;   // ranks that have had a reply, this one included
  int strangers;  // connections from another user, or without the secret
  int visitor_count;
  visitor visitors[MOST_VISITORS];  // oldest first
} convener;

// Takes over `listener`.
void convener_open(convener *door, host_group *group, const invitation *invited, int listener);

// Waits up to that long for something to do, and does it. Whatever goes wrong becomes the group's failure.
void convener_serve(convener *door, int milliseconds);

// Whether ranks are yet to be admitted, or to enter.
static inline bool convener_busy(const convener *door) {
  return door->listener >= 0 || door->visitor_count > 0;
}

void convener_close(convener *door);
