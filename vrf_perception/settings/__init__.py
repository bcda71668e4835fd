"""The one table of settings, and the validators that read them."""

from vrf_perception.settings.table import *
from vrf_perception.settings.validators import choose, suggestion, whole_within, within
