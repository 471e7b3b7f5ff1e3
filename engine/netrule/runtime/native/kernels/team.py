"""The loop in which a team of threads works through a list of jobs.

A job is a number of independent items. Each thread starts on its own share of them, which keeps
its data in its own cache from job to job, and then takes what the others have not begun. So a
thread that is late or absent holds nobody up.
"""

from netrule.runtime.native.code import Code, Variable

COUNTER_BYTES = 128
"""Counters lie this far apart, so that no two share a line of cache."""
_SPINS_BEFORE_YIELDING = 2000


def work(c: Code) -> None:
    """A job's counters, all 0 at first, are its finished items, then the begun ones per share."""
    r = c.record
    thread = c.cast("zext", c.call_c("i32", r.thread_number), "i64") % r.threads
    for job in c.range(0, r.job_count):
        record, items, shares, counters = c.row(r.jobs, job, 4)
        with c.when(thread < shares):
            finished = Variable(c.value(0))
            for turn in c.range(0, shares):
                share = (thread + turn) % shares
                first, end = items * share // shares, items * (share + 1) // shares
                with c.repeat() as again:
                    item = first + c.fetch_and_add(counters + (share + 1) * COUNTER_BYTES, 1)
                    again.value = item < end
                    with c.when(again.value):
                        c.call(record, item, thread)
                        finished.value += 1
            c.fetch_and_add(counters, finished.value)
        spins = Variable(c.value(0))
        with c.repeat() as again:
            again.value = c.shared_word(counters) < items
            with c.when(again.value):
                c.intrinsic("void", "x86.sse2.pause")
                spins.value += 1
                with c.when(spins.value > _SPINS_BEFORE_YIELDING):
                    c.call_c("i32", r.yield_processor)
