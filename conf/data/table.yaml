defaults:
  - _shared
  - _self_

name: table
path: null    # the folder of images
labels: null  # the CSV
group: null   # the column of patients or slides
id_column: null
label_column: null
extension: null
missing: null # the cells that mean no label or group; null: NA, #N/A, NaN and their like
