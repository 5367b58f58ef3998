"""Prints the CPU time of finding copies among 5,000 and 50,000 images of a folder. It is no test."""

import sys
from time import process_time

from robustvit.data.eval_sets import open_test_set
from robustvit.data.partition import compare
from robustvit.data.spec import DataSpec

if __name__ == "__main__":
    images = open_test_set(DataSpec("folder", sys.argv[1])).images
    # The first count warms up.
    for count in (500, 5_000, 50_000):
        sample, start = images.sample(count, seed=0), process_time()
        clusters = compare([sample], thorough=True)["cluster"]
        print(f"{len(sample):,} images: {process_time() - start:.1f} s, {len(sample) - len(set(clusters))} merged")
