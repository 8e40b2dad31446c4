name: crnn
hidden: 32  # the channels of the state
strips: 7   # the image is read from top to bottom in at most this many
