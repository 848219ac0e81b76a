"""`evaluate` and `tune`, for Python and for the command line."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import date, datetime
from pathlib import Path
from typing import Any

from recsys_spark.evaluation.report import render_report
from recsys_spark.evaluation.results import Comparison
from recsys_spark.evaluation.settings import Entry, Protocol, SplitName, contenders, refuse_unused
from recsys_spark.evaluation.study import EventSource, open_study
from recsys_spark.evaluation.tuning import SAMPLE, TRIALS, Tuned, Tuner
from recsys_spark.settings.conflicts import refuse_sections
from recsys_spark.settings.sections import Settings
from recsys_spark.storage.outputs import Output
from recsys_spark.work_folder import Frame, WorkFolder


def evaluate(
    events: Frame,
    models: Sequence[str | Path] | Mapping[str, Entry] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    items: Frame | None = None,
    test: Frame | None = None,
    split: SplitName | None = None,
    share: float | None = None,
    cutoff: datetime | date | str | None = None,
    seed: int | None = None,
    k: int | None = None,
    sample: int | None = None,
    report: str | Path | None = None,
    work_dir: str | Path | None = None,
) -> Comparison:
    """Compare models on held-out events.

    Args:
        events: As for `fit`, as are `settings`, `items` and `work_dir`.
        models: Names and settings files, or a mapping from labels to those or to settings. Default: the configured
            model and two baselines.
        test: Events to test on, instead of a split.
        split: `temporal`, `leave-last-out`, `random` or `users`. Default: temporal, if the log has times.
        share: How much is held out. Default: 0.2.
        cutoff: Where a temporal split falls, instead of `share`.
        seed: Chooses the split and the sample.
        k: The length of the lists.
        sample: The most users to score.
        report: An HTML file to write.

    >>> found = evaluate(events, ["multinomial", "popular"], k=5)
    >>> found["multinomial"].metrics["ndcg"].mean > found["popular"].metrics["ndcg"].mean
    True
    """
    protocol = Protocol.of(split=split, share=share, cutoff=cutoff, seed=seed, k=k, sample=sample)
    if test is not None:
        protocol.refuse_split("test")
    output = Output.if_named(report, overwrite=True)
    with closing(WorkFolder.beside(events, work_dir)) as work_folder:
        given = work_folder.with_catalogue(settings, items)
        compared = contenders(given, models)
        refuse_sections(given, ("spark",), "`evaluate`")
        refuse_unused(given, compared.values(), protocol)
        return compare(work_folder, events, compared, protocol, test, output)


def tune(
    events: Frame,
    models: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    trials: int = TRIALS,
    metric: str = "ndcg",
    space: Mapping[str, Sequence[Any]] | None = None,
    items: Frame | None = None,
    validation: Frame | None = None,
    spare_test: bool = True,
    split: SplitName | None = None,
    share: float | None = None,
    cutoff: datetime | date | str | None = None,
    seed: int | None = None,
    k: int | None = None,
    sample: int | None = SAMPLE,
    work_dir: str | Path | None = None,
) -> Tuned:
    """Search models' settings on validation events. The arguments that are not listed are as for `evaluate`.

    Args:
        models: The names of those to search. Default: the configured one.
        trials: The most fits, over all the models.
        metric: What to maximise.
        space: The values to try for each setting, instead of the model's own.
        validation: Events to measure on, instead of a split.
        spare_test: Leave aside the events that `evaluate` with the same split would test on.

    >>> tuned = tune(events, ["cosine"], trials=2, space={"shrink": [0, 10]})
    >>> tuned.settings["model.name"], len(tuned.trials)
    ('cosine', 2)
    """
    protocol = Protocol.of(split=split, share=share, cutoff=cutoff, seed=seed, k=k, sample=sample)
    if validation is not None:
        protocol.refuse_split("validation")
    with closing(WorkFolder.beside(events, work_dir)) as work_folder:
        given = work_folder.with_catalogue(settings, items)
        refuse_sections(given, ("gate", "publish", "spark"), "`tune`")
        tuner = Tuner(given, models, trials, metric, space)
        with open_study(work_folder, events, tuner.settings, protocol, validation, spare_test) as study:
            return tuner.run(study)


def compare(
    work_folder: WorkFolder,
    events: EventSource,
    models: Mapping[str, Settings],
    protocol: Protocol,
    test: EventSource | None,
    report: Output | None,
) -> Comparison:
    with open_study(work_folder, events, next(iter(models.values())), protocol, test) as study:
        comparison = Comparison(study.facts, study.run(models))
        if report:
            report.write(render_report(study, models, comparison))
    return comparison
