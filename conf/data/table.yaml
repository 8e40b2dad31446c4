defaults:
  - _shared
  - _self_

name: table
path: null    # the folder of images
labels: null  # the CSV
group: null   # the column of patients or slides
id_column: null
label_column: null  # or several, as [a,b]: one for each class or target
extension: null
missing: null # the cells that mean no label or group; null: NA, #N/A, NaN and their like
multilabel: null  # true: an image has any number of classes; null: as several columns tick them
separator: null   # between the labels in a multi-label cell; null: a bar, semicolon or comma
names: null  # for numbered classes: {1:cat,2:dog}, or [cat,dog] in their order
