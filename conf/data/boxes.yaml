defaults:
  - _shared
  - _self_

name: boxes
path: null       # photos, each with a Darknet label file beside it
names: null      # class names, one a line; null: classes.txt in data.path, or else numbers
extension: null  # of the photos, where other images share their names
group: null      # a regular expression that finds the patient or slide in a path
