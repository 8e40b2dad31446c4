name: gru
hidden: 128  # the size of the state
strips: 28   # the image is read from top to bottom in at most this many
