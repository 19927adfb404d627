# SPDX-License-Identifier: MIT
"""The tests of offload on the CPU, once more on the software GPU."""

import importlib

MODULES = ("backward", "backward_refusals", "loops", "models", "refusals", "slices")
MODULES += ("frameworks", "model_kinds", "safetensors")
# Of the tests of boundaries, these apply. test_offload.py has its own for saving and leaving.
BOUNDARIES = (
    "test_save_and_resume",
    "test_a_step_during_a_pause_is_counted_and_warned_of",
    "test_views_and_a_finished_graph_do_not_keep_parameters_out",
    "test_a_recording_names_the_parameters",
)
ONLY_ON_THE_CPU = {
    # The software GPU has no sparse tensors, no Gloo and no threads of its own.
    "test_sparse_gradients",
    "test_sparse_gradients_are_right_though_not_offloaded",
    "test_a_sparse_gradient_among_dense_ones",
    "test_data_parallel_wrappers",
    "test_several_compute_threads",
    "test_fsdp2",
    # Compiled models are refused on a GPU.
    "test_a_compiled_model",
    "test_what_inductor_allocates_is_in_the_budget",
    # A GPU has no arrays, no file tiers and no touches.
    "test_a_function_that_goes_through_numpy",
    "test_a_file_tier_on_a_full_disk",
    "test_the_manuals_model_that_is_larger_than_ram",
    "test_a_missing_compiler_is_named",
    # It behaves otherwise there, as test_offload*.py and test_soft_*.py show.
    "test_a_bad_setting",
    "test_every_kind_of_lower_tier",
    "test_a_running_fabric_gets_its_hbm_back",
    "test_two_threads_offload_a_model_each",
    "test_nested_and_concurrent_blocks",
    "test_training_in_another_thread_is_right_and_warned_of",
    "test_other_threads_and_the_time_after_a_block_are_as_before",
    "test_an_operator_above_the_budget_is_counted_and_warned_of_once",
    "test_an_operator_above_the_budget_raises_in_strict_mode",
}


def cases_of(module):
    names = vars(importlib.import_module(f"test_{module}"))
    return {name: test for name, test in names.items() if name.startswith("test_")}


globals().update({name: cases_of("boundaries")[name] for name in BOUNDARIES})
for _module in MODULES:
    globals().update({n: test for n, test in cases_of(_module).items() if n not in ONLY_ON_THE_CPU})
