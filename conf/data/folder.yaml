defaults:
  - _shared
  - _self_

name: folder
path: null   # a folder with one folder for each class
group: null  # a regular expression that finds the patient or slide in a path; false: no groups
names: null  # for numbered classes: {1:cat,2:dog}, or [cat,dog] in their order
