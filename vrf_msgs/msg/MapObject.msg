# One real thing, merged from all its sightings, in the frame of the MapObjectArray's header (x east, y north, z up).

uint64 id                       # its own number, not that of a track
string class_id                 # the class's name
float64 score                   # the detector's, raised by repeated sightings and lowered by misses and a wrong size
uint64 sightings
float64 last_seen               # the stamp of its latest frame, in seconds

geometry_msgs/Point position    # the ground under its centre; NaN for an object from `objects_file` until there is a fix
float64 radius                  # metres; the true position is within it 95% of the time
float64 size                    # metres; the mean longer side of its boxes

float64 latitude                # degrees, WGS 84
float64 longitude
float64 altitude                # metres, on the datum of the NavSatFix
bool has_fix                    # whether latitude and longitude are known; they are NaN otherwise

bool moving                     # whether it was moving when last seen
bool standing                   # whether it was seen to stay in place, and not missed since; with neither, that is unknown
geometry_msgs/Point[] path      # where it has been, oldest first; empty if it has never moved
