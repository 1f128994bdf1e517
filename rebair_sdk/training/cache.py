"""Making the examples that a folder lacks, shared among processes."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rebair_sdk.processes import Processes
from rebair_sdk.restorer import Restorer
from rebair_sdk.scenes import read_pair
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.examples import EXAMPLE_LAYOUT, Example, make_example
from rebair_sdk.training.jobs import Job
from rebair_sdk.training.photos import read_training_photo
from rebair_sdk.training.plan import Plan
from rebair_sdk.training.progress import Progress


def matcher_settings(restorer: Restorer) -> tuple[str | None, ...]:
    return tuple(m.label + m.options if m else None for m in restorer.network.stage_matchers)


def load_examples(
    restorer: Restorer,
    plans: Sequence[Plan],
    jobs: Sequence[Job],
    config: TrainConfig,
    digests: dict[Path, str],
    folder: Path,
    processes: Processes,
    on_progress: Callable[[Progress], None],
) -> list[Example]:
    assert restorer.addon
    shared = (
        matcher_settings(restorer),
        EXAMPLE_LAYOUT,
        [(s.match_against, s.alignment) for s in restorer.addon.config.stages],
        (config.longest_side, config.max_references, config.spoil_references),
    )
    contexts = [repr((shared, job.describe())) for job in jobs]
    work = [(plan, folder / plan.file_name(digests, contexts[plan.job])) for plan in plans]

    def make(share: Sequence[tuple[Plan, Path]]) -> None:
        for number, (plan, path) in enumerate(share, 1):
            if not path.exists():
                make_example(plan, jobs[plan.job], restorer, config, path)
            on_progress(Progress("matching", number, len(share)))
        processes.wait()

    if not all(path.exists() for _, path in work):
        _check_photos(processes.share(plans), jobs)
    make(processes.share(work))
    # Machines without a folder in common make the others' shares too.
    missing = [(plan, path) for plan, path in work if not path.exists()]
    processes.wait()
    make(missing[processes.local_rank :: processes.local_count])
    return [Example(path, jobs[plan.job]) for plan, path in work]


def _check_photos(plans: Sequence[Plan], jobs: Sequence[Job]) -> None:
    """A bad photo is better found now than an hour in."""
    grid = max(job.grid for job in jobs)
    for photo in dict.fromkeys(path for plan in plans for path in (plan.target, *plan.views)):
        read_training_photo(photo, grid)
    for plan in plans:
        if plan.scene.damaged and jobs[plan.job].takes_pairs and not plan.variant:
            read_pair(plan.target, plan.scene.damaged, jobs[plan.job].scale, 3)
