name: darknet         # the network of init_from, with heads for the data's classes
freeze: 0             # so many of the first layers keep their weights and statistics; true: all but the heads
batch_stats: update   # freeze: normalise by the source's statistics, as in prediction
anchors: null         # [[width, height], ...] in pixels of data.size; null: the cfg's
