"""A step of a screen, cut into blocks of tests that run side by side."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.inference.registry import named_test
from gpudep.runtime.devices import Execution, Place
from gpudep.runtime.groups import Codes
from gpudep.runtime.threads import spans
from gpudep.screening.checkpoint import Checkpoint
from gpudep.screening.design.parts import Part
from gpudep.screening.engine.block import Block, Engine, has_levels
from gpudep.screening.engine.records import Records, Step
from gpudep.screening.rounds import RunStep, State
from gpudep.screening.scheduler import Scheduler

# These sizes do not depend on the machine or the workers, so every split of the work rounds alike.
BLOCK_BYTES = 64 << 20  # as stored
FEWEST_BLOCKS = 16  # of a large screen, for the workers to share
SMALLEST_BLOCK = 256  # of features that are taken together. In fewer, the time goes to Python
SLOW_BLOCK = 16  # the smallest, of tests that take milliseconds each
CUDA_FACTOR = 4  # a block takes about a thousand launches, however small it is


def blocks_of_tests(part: Part, tests: Codes, step: Step, execution: Execution) -> list[Codes]:
    """Some of a part's tests, in blocks."""
    study = part.study
    if not (has_levels(study) and named_test(study.test).is_dcor):
        width = min(max(len(part.tests) // (8 * FEWEST_BLOCKS), SLOW_BLOCK), SMALLEST_BLOCK)
    elif step.describe:
        width = max(len(part.tests) // FEWEST_BLOCKS + 1, SMALLEST_BLOCK)
    else:
        width = SMALLEST_BLOCK
    width = min(width, int(BLOCK_BYTES / max(study.features.bytes_per_feature, 1)))
    if execution.names_a_gpu:
        width *= CUDA_FACTOR
    return [tests[span] for span in spans(len(tests), width)]


def run_block(engines: list[Engine], item: tuple[int, Block]) -> Records:
    """The records of a block of the part with this number, after its step."""
    number, block = item
    block = block._replace(records=block.records.copy())  # so that it can be run again
    engines[number].run(block)
    return block.records


def step_runner(
    parts: list[Part], state: State, execution: Execution, client: Any, file: Checkpoint
) -> RunStep:
    def engines(place: Place) -> list[Engine]:
        return [Engine(part, place) for part in parts]

    scheduler = Scheduler(engines, execution, client)

    def keep(item: tuple[int, Block], updated: Records) -> None:
        _, block = item
        state.records[block.tests] = updated
        file.save(state)

    def run(step: Step, chosen: NDArray[np.bool_]) -> None:
        items = [
            (number, Block(step, tests, state.records[tests]))
            for number, part in enumerate(parts)
            for tests in blocks_of_tests(part, part.tests[chosen[part.tests]], step, execution)
        ]
        scheduler.run(run_block, items, keep, step.label(int(chosen.sum())))

    return run
