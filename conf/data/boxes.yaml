defaults:
  - _shared
  - _self_

name: boxes
path: null           # a folder of photos with YOLO's, COCO's or VOC's labels, a data.yaml or a COCO file
names: null          # class names, one a line, or a data.yaml; null: the data's own
points: null         # what YOLO's lines of over five numbers hold, keypoints or outline; null: as they show
crowds: null         # COCO's iscrowd objects: ignore, or train; null: ignore, unless a class has no others
extension: null      # of the photos, where other images share their names
group: null          # a regular expression that finds the patient or slide in a path; false: no groups
stratify: all_boxes  # balance the splits by every class in a photo; first_box: by its first only
