// Coterie: collective communication for threads and processes. This header brings in the whole API.
#ifndef COTERIE_COTERIE_H
#define COTERIE_COTERIE_H

#include <coterie/buffer.h>
#include <coterie/cancel.h>
#include <coterie/collectives.h>
#include <coterie/comm.h>
#include <coterie/device.h>
#include <coterie/dtype.h>
#include <coterie/event.h>
#include <coterie/executor.h>
#include <coterie/hlo.h>
#include <coterie/info.h>
#include <coterie/literal.h>
#include <coterie/lowering.h>
#include <coterie/memory.h>
#include <coterie/one_sided.h>
#include <coterie/program.h>
#include <coterie/replica_groups.h>
#include <coterie/shape.h>
#include <coterie/status.h>
#include <coterie/store.h>
#include <coterie/stream.h>
#include <coterie/topology.h>
#include <coterie/transfer.h>

#endif
