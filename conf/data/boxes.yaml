defaults:
  - _shared
  - _self_

name: boxes
path: null           # photos with Darknet's label files, a folder of images/ and labels/, or a data.yaml
names: null          # class names, one a line, or a data.yaml; null: classes.txt in data.path
extension: null      # of the photos, where other images share their names
group: null          # a regular expression that finds the patient or slide in a path
stratify: all_boxes  # balance the splits by every class in a photo; first_box: by its first only
