"""The minimum cut of a small graph, by Dinic's method.

SciPy's takes longer to import, and to check each graph, than these graphs take to cut.
"""

import numpy as np
from numpy.typing import NDArray

from histoquorum.consensus.chunks import kernel

Indices = NDArray[np.int64]


@kernel
def source_side(starts: Indices, ends: Indices, capacities: Indices, count: int) -> Indices:
    """Of `count` nodes, those that the source still reaches once the flow is at its largest.

    The source is node `count`, and the sink is node `count + 1`.
    """
    source, sink = count, count + 1
    # Arc 2i is edge i, and arc 2i + 1 its reverse. Each node's arcs form a linked list.
    heads, spare = np.empty(2 * len(starts), np.int64), np.zeros(2 * len(starts), np.int64)
    first, after = np.full(count + 2, -1), np.empty(len(heads), np.int64)
    for i in range(len(starts)):
        heads[2 * i], heads[2 * i + 1], spare[2 * i] = ends[i], starts[i], capacities[i]
        for arc in range(2 * i, 2 * i + 2 * (capacities[i] > 0)):
            tail = heads[arc ^ 1]
            after[arc], first[tail] = first[tail], arc
    queue, path = np.empty(count + 2, np.int64), np.empty(count + 2, np.int64)
    while True:
        level = np.full(count + 2, -1)
        level[source], queue[0], done, reached = 0, source, 0, 1
        while done < reached:
            node, done = queue[done], done + 1
            arc = first[node] if node != sink else -1
            while arc >= 0:
                if spare[arc] and level[heads[arc]] < 0:
                    level[heads[arc]], queue[reached] = level[node] + 1, heads[arc]
                    reached += 1
                arc = after[arc]
        if level[sink] < 0:
            return queue[1:reached]
        untried, node, length = first.copy(), source, 0
        while untried[source] >= 0:
            arc = untried[node]
            if node == sink:
                flow = spare[path[0]]
                for i in range(length):
                    flow = min(flow, spare[path[i]])
                for i in range(length):
                    spare[path[i]] -= flow
                    spare[path[i] ^ 1] += flow
                node, length = source, 0
            elif arc < 0:  # a dead end
                length -= 1
                node = heads[path[length] ^ 1]
                untried[node] = after[path[length]]
            elif spare[arc] and (level[heads[arc]] == level[node] + 1 or heads[arc] == sink):
                path[length], node, length = arc, heads[arc], length + 1
            else:
                untried[node] = after[arc]
