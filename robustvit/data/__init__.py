"""From a user's images to batches. Start at `splits.open_dataset` (training) or `eval_sets.open_test_set`.

`sources` finds a set on disk and `python_data` takes one from Python. Both give an `images.ImageSet`. `partition`
deals it into parts, with the help of `copies` and `holdout`, and `loader` makes batches of each part.
"""
