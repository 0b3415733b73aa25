import html
import re

import numpy as np
import pytest
from sklearn import metrics

from lingvo_lite.common.tables import plain_text
from lingvo_lite.metrics import scores
from lingvo_lite.report import page, score_sections

NAMES = ["[bold]cat", "<b>&dog", r"$\frac$", "猫"]


def scored(names):
    rng = np.random.default_rng(0)
    wanted = rng.integers(0, len(names), 20 * len(names))
    logits = rng.normal(size=(len(wanted), len(names))) + 2 * np.eye(len(names))[wanted]
    return scores.of_classes(wanted, logits, names)


def printed(of_file):
    return "\n".join(plain_text(section, 80) for section in score_sections.of_classes(of_file))


def test_the_figures_are_those_of_scikit_learn():
    wanted, given = np.array([0, 0, 0, 1, 1, 2]), np.array([0, 0, 1, 1, 3, 0])
    ours = scores.of_classes(wanted, np.eye(5)[given], list("abcde"))
    options = {"labels": range(5), "zero_division": np.nan}
    theirs = metrics.precision_recall_fscore_support(wanted, given, **options)
    np.testing.assert_allclose(
        [list(row.values()) for row in ours.by_class.values()], np.transpose(theirs)
    )
    assert ours.confusion == metrics.confusion_matrix(wanted, given, labels=range(5)).tolist()
    macro_f1 = metrics.f1_score(wanted, given, average="macro")
    assert ours.overall == pytest.approx({"accuracy": 0.5, "macro_f1": macro_f1})


def test_a_terminal_shows_a_small_matrix_whole():
    of_file = scored(NAMES)
    for name, row in zip(NAMES, of_file.confusion, strict=True):
        cells = [name, *(str(count or ".") for count in row)]
        assert cells in [line.split() for line in printed(of_file).splitlines()]


def test_a_terminal_shows_the_worst_of_many_classes():
    of_file = scored([f"class{index}" for index in range(100)])
    lines = printed(of_file).splitlines()
    worst = min(of_file.by_class, key=lambda name: of_file.by_class[name]["f1"])
    assert len(lines) < 35 and lines[3].split()[0] == worst


def test_names_stay_text_on_the_page():
    for section in score_sections.of_classes(scored(NAMES)):
        cells = re.findall(r">([^<>]+)</(?:td|text)>", page._section(section))
        assert set(NAMES) <= set(map(html.unescape, cells))
