name: flow
shift: null  # above 1, more of the time is spent near the noise; null: 1
