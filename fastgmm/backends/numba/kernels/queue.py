"""The kernel by which threads share out the blocks of a pass, with no Python between one block and the next."""

from ..simd.pointers import call, pointer_to, take_number
from .declaration import Body, State, Variable, define, kernel

define(
    n_blocks=Variable("number", "int64"),
    next_block=Variable("borrowed", "int64"),  # one number, which all threads share
    block_drivers=Variable("borrowed", "int64"),  # the address of the driver's table in each block's state
    block_totals=Variable("borrowed", "float64"),  # (n_blocks, block_step)
    block_step=Variable("number", "int64"),
)


@kernel(reads="n_blocks block_drivers block_step", writes="next_block block_totals")
def take_blocks() -> Body:
    """Clear a block's totals and run its program, for as long as there are blocks that no thread has taken."""

    def body(s: State) -> None:
        block = take_number(s.next_block)
        while block < s.n_blocks:
            for i in range(block * s.block_step, (block + 1) * s.block_step):
                s.block_totals[i] = 0
            driver = pointer_to(s.block_drivers, s.block_drivers[block])
            call(driver[0], driver)
            block = take_number(s.next_block)

    return body
