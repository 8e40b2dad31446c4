_target_: shifted_cosine.shifted_cosine
shift: 2.0
