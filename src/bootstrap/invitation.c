#include "bootstrap/invitation.h"

#include "base/cancel.h"

cot_status invitation_check(const invitation *invited, int awaited) {
  if (cancel_check(invited->cancel) != COT_OK) {
    return FAIL(COT_CANCELLED, "set-up: the cancellation token of rank %d was triggered",
                invitation_name(invited, invited->rank));
  }
  return awaited != COT_NO_RANK && invited->check_absent ? invited->check_absent(invited->context, awaited)
                                                         : COT_OK;
}
