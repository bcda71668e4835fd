"""`vrf survey`: a recorded flight goes through the pipeline, and its objects come out as files and a page."""

from vrf_perception.survey.recording import Supplied
from vrf_perception.survey.run import survey
