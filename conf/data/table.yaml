defaults:
  - _shared
  - _self_

name: table
path: null          # the folder of images
labels: null        # the CSV
group: null         # the column of patients or slides; null: by its heading; false: no groups
split_column: null  # the column that says train, val or test; null: the one that does; false: none
id_column: null     # the column that names the images; null: the one that does
label_column: null  # the column of labels, or several as [a,b]; null: by its heading
extension: null     # of the photos, where other images share their names
missing: null       # the cells that mean no label or group; null: NA, #N/A, NaN and their like
multilabel: null    # true: an image has any number of classes; null: as several columns tick them
separator: null     # between the labels in a multi-label cell; null: a bar, semicolon or comma
names: null         # for numbered classes: {1:cat,2:dog}, or [cat,dog] in their order
