"""The kernels of a queue, from which several threads take calls of other kernels without holding the GIL.

Calls are numbered as they are posted, and call ``i`` has the slot ``i % queue_length`` among the ``calls``. A slot is
two addresses: that of the kernel's table, which becomes 0 once the call has returned, and that of the word which points
to its scratch memory.
"""

from ..simd.language import atomic_load, atomic_store, call, compare_and_swap, pause, pointer_to, writable_at
from .declaration import Body, State, Variable, define, kernel

N_POSTED, N_TAKEN = 0, 16
"""The places of the two ``queue_counts``, which lie on different cache lines."""

HAS_RETURNED, MADE_A_CALL, WAS_IDLE = range(3)
"""The ``outcome`` of `work`."""

PAUSES_PER_YIELD = 512
"""How often a waiting thread offers its core to any other that is ready to run: about every ten microseconds."""

define(
    queue_counts=Variable("borrowed", "int64"),
    calls=Variable("borrowed", "int64"),
    queue_length=Variable("number", "int64"),
    scratches=Variable("borrowed", "int64"),  # the address of each thread's scratch memory
    is_working=Variable("borrowed", "int64"),  # for each thread
    thread=Variable("number", "int64"),  # 0 for the one that posts the calls
    most_pauses=Variable("number", "int64"),
    yield_function=Variable("number", "int64"),  # the address of the system call that makes that offer
    awaited=Variable("number", "int64"),  # the number of a call
    new_table=Variable("number", "int64"),
    new_scratch_word=Variable("number", "int64"),
    outcome=Variable("number", "int64"),
)


@kernel(reads="queue_length new_table new_scratch_word", writes="queue_counts calls")
def post() -> Body:
    """Add a call to the queue. Its slot must be free."""

    def body(s: State) -> None:
        number = s.queue_counts[N_POSTED]
        slot = 2 * (number % s.queue_length)
        s.calls[slot], s.calls[slot + 1] = s.new_table, s.new_scratch_word
        atomic_store(s.queue_counts, N_POSTED, number + 1)

    return body


@kernel(
    reads="queue_length scratches thread most_pauses yield_function awaited",
    writes="queue_counts calls is_working outcome",
)
def work() -> Body:
    """Make calls from the queue, until none has come for ``most_pauses``.

    Thread 0 goes back to Python sooner: after one call, or once the ``awaited`` call has returned.
    """

    def body(s: State) -> None:
        n_pauses, s.outcome = 0, WAS_IDLE
        while n_pauses < s.most_pauses:
            if s.thread == 0 and atomic_load(s.calls, 2 * (s.awaited % s.queue_length)) == 0:
                s.outcome = HAS_RETURNED
                return
            number = atomic_load(s.queue_counts, N_TAKEN)
            if number < atomic_load(s.queue_counts, N_POSTED) and compare_and_swap(
                s.queue_counts, N_TAKEN, number, number + 1
            ):
                slot = 2 * (number % s.queue_length)
                table = pointer_to(s.calls, s.calls[slot])
                writable_at(s.calls, s.calls[slot + 1])[0] = s.scratches[s.thread]
                call(table[0], table)
                atomic_store(s.calls, slot, 0)
                if s.thread == 0:
                    s.outcome = MADE_A_CALL
                    return
                n_pauses = 0
            else:
                pause()
                n_pauses += 1
                if n_pauses % PAUSES_PER_YIELD == 0:
                    call(s.yield_function, s.calls)  # it ignores the argument
        atomic_store(s.is_working, s.thread, 0)

    return body
