# A thermal camera. The classes are person, car, bicycle and other-vehicle. These weights were trained at 640 px.
/**:
  ros__parameters:
    model: mfa_yolo_n
    weights: thermal
    resolution: 640
