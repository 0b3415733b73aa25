"""A sound experiment ends with a detector that hears."""

from keras import layers

from lingvo_lite.sound.trial import Tally, best_threshold
from tests.helpers import chain
from tests.training.test_sounds import experiment


def test_a_model_that_ends_in_a_softmax_hears_its_words(tmp_path):
    def network(shape, classes):
        body = layers.Conv2D(16, (3, 20), activation="relu"), layers.GlobalAveragePooling2D()
        return chain(shape, *body, layers.Dense(classes, "softmax"))

    result = experiment(tmp_path).Set(model=network).Instantiate().run(tmp_path / "run")
    heard = result.stream_metrics
    assert (heard["hits"], heard["keywords"], heard["false_accepts"]) == (8, 8, 0)
    assert heard["threshold"] > 0.5  # A second softmax would keep the scores below that.


def test_a_weak_model_is_made_deaf_only_by_a_high_cost():
    """Each hit comes with a false accept, so hearing nothing would gain most."""
    tallies = [Tally(n / 10, 100 - 11 * n, 100 - 11 * n) for n in range(10)]
    assert [best_threshold(tallies, cost) for cost in (0, 3, 10)] == [0, 0.2, 0.9]
