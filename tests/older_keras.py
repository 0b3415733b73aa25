"""Faults of Keras before 3.16, and the tests that meet them. Python 3.10 stops at Keras 3.12."""

_CAFFE = "test_the_model_its_saved_form_and_its_file_match_caffe"
_KERAS_2 = "test_a_model_equals_keras_2_when_loaded_saved_again_and_exported"
_TESTS_BY_FAULT = {
    "refuses a model with an input that no layer reads": (
        f"{_CAFFE}[crop_axis_1_offsets]",
        f"{_CAFFE}[crop_one_offset]",
        f"{_CAFFE}[silence_input]",
        f"{_KERAS_2}[2.15/masks]",
        "test_float_and_int8[augmentation]",
    ),
    "does not save output_padding": (
        f"{_KERAS_2}[2.15/convolutions]",
        "test_float_and_int8[output padding]",
    ),
    "has no batch renormalization": (
        f"{_KERAS_2}[2.15/pictures]",
        "test_renormalization_warns_unless_it_is_frozen",
    ),
    "overrides the `training` argument of a call inside a model": (
        "test_frozen_layers_and_training_false_outlast_training",
        "test_a_call_in_training_mode_keeps_its_batch_statistics",
        "test_dropout_that_is_forced_on_is_refused",
    ),
    "passes no mask into a block": ("test_a_mask_goes_where_keras_takes_it[into a block]",),
    "runs channels-first convolutions on a CPU only with oneDNN": (
        "test_channels_first_is_transposed_only_at_its_ends",
    ),
}


def fault_met_by(test_name):
    faults = (fault for fault, tests in _TESTS_BY_FAULT.items() if test_name.startswith(tests))
    return next(faults, None)
