"""`bit-tvla`: the t-test between the two values of the target's secret decision.

This is a specific test, in the terms of Goodwill, Jun, Jaffe and Rohatgi (NIAT 2011). Where the step can run
alone, a coin sets the decision and all else is drawn alike. Otherwise random calls are sorted by it.
"""

from dataclasses import replace

from montleak.capture.campaign import Campaign
from montleak.capture.plans import Coin, Random
from montleak.capture.sources.base import Groups, by_bit
from montleak.checks.base import Check, Job, Setup
from montleak.checks.ttest.job import T_TEST_KINDS, t_test_job, windowed_campaign
from montleak.targets.routine import BIT

_TITLES = ("bit 0", "bit 1")


def _plan(setup: Setup) -> Job:
    alone = setup.step().alone
    if alone is None:
        return t_test_job(
            setup, windowed_campaign(setup, "bit-tvla", Random()), Groups(_TITLES, (BIT,), by_bit)
        )
    # The step is short, and the user's window and decimation are meant for the whole operation.
    bench = replace(setup.bench, window=None, decimate=1)
    return t_test_job(
        setup, Campaign("bit-tvla", setup.target, alone, Coin(), setup.step_traces, bench), Groups(_TITLES)
    )


BIT_TVLA = Check(
    "bit-tvla", "Does the secret bit leak when its step runs alone?", _plan, leak_kinds=T_TEST_KINDS
)
