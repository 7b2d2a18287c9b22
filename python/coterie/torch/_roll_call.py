"""monitored_barrier: a barrier with a time limit of its own, which names the ranks that are missing."""

import time

import torch

import coterie
from coterie.torch._call import span

TAG = 2**31 - 1


def roll_call(comm: coterie.Comm, seconds: float) -> None:
    """Each rank reports to rank 0, which tells all, latecomers too, who came in time."""
    present = torch.ones(comm.size, dtype=torch.bool, device="cpu")
    nothing = span(present[:0])
    deadline = time.monotonic() + seconds
    if comm.rank == 0:
        reports = {rank: comm.irecv(nothing, rank, TAG) for rank in range(1, comm.size)}
        for rank, report in reports.items():
            present[rank] = report.wait(max(deadline - time.monotonic(), 0))
        for rank in reports:
            comm.send(span(present), rank, TAG)
    else:
        comm.send(nothing, 0, TAG)
        # Rank 0 may have begun its own wait that much later.
        if not comm.irecv(span(present), 0, TAG).wait(2 * seconds):
            present = torch.arange(comm.size, device="cpu") != 0
    if missing := [str(rank) for rank, came in enumerate(present.tolist()) if not came]:
        subject = f"Rank{'s' if len(missing) > 1 else ''} {', '.join(missing)}"
        raise coterie.TimeoutError(f"{subject} failed to pass monitoredBarrier in {seconds * 1000:g} ms")
