from itertools import product

import numpy as np

from robustvit.data.batches import shard, step_sizes


def test_every_image_is_dealt_once_in_equally_many_batches_of_two_or_more():
    for count, per_rank, world_size in product(range(1, 60), (1, 2, 3, 8), (1, 2, 3, 4)):
        order = np.arange(count)
        steps = step_sizes(count, per_rank * world_size, world_size)
        plans = [shard(order, order, steps, rank, world_size) for rank in range(world_size)]
        sizes = [size for plan in plans for size in plan.sizes]
        assert sorted(np.concatenate([plan.indices for plan in plans])) == order.tolist()
        assert sum(sizes) == count
        assert min(sizes) >= (2 if per_rank > 1 and count >= 2 * world_size else 1)
        assert max(sizes) <= max(per_rank, 4)
        if count >= world_size:
            assert {len(plan.sizes) for plan in plans} == {len(steps)}
