defaults:
  - _shared
  - _self_

name: piecewise
stepvalues: [50%, 75%]  # when the rate changes
rates: null             # the rate from each of stepvalues on; null: a tenth of the one before
