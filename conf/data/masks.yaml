defaults:
  - _shared
  - _self_

name: masks
path: null       # the folder of the photos
masks: null      # the folder of their masks, or a COCO file; null: they lie in data.path too
classes: null    # names as [background,cell], or {background:0,cell:255}; null: the masks' values
ignore: null     # the value of pixels without a label, or a list; among indices, 255 is one anyway
suffix: null     # what the masks' names end in, where they are not found without it
extension: null  # of the photos, where other images share their names
group: null      # a regular expression that finds the patient or slide in a path; false: no groups
