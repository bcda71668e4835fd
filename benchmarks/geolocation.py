"""Position and velocity errors on the rendered flight at 60 m, through the running node.

    scripts/in-env python benchmarks/geolocation.py [--model mfa_yolo_n --resolution 640]

The node keeps its default parameters, and so is told nothing of the ground. With `noisy` poses each pose is off by
independent Gaussian errors, which its Odometry states.
"""

import argparse

import numpy as np
from scipy.spatial.transform import Rotation

from vrf_perception.cli.options import add_detector_options, detector_options
from vrf_perception.ros.client import running_node
from vrf_perception.ros.tools.demo_player import FlightPlayer, flight_parameters, odometry
from vrf_perception.simulation import Flight
from vrf_perception.simulation.scoring import FlightScore, spread

NOISE = np.array([0.5, 0.5, 0.5, *np.radians([0.5, 0.5, 1.0])])  # metres east, north, up; radians about those axes
SETTLED = 4  # s of flight, after which the ground should be known
CASES = [  # the ground in words, the tilt, whether poses are noisy, and the ground for `Flight`
    ("20 m below take-off", 0, False, {"ground_height": -20}),
    ("20 m below take-off and sloping by 10%", 0, False, {"ground_height": -20, "slope": (0.08, -0.06)}),
    *(("level", tilt, noisy, {}) for noisy in (False, True) for tilt in (0, 45)),
]


class NoisyPlayer(FlightPlayer):
    def __init__(self, client, flight, seed):
        super().__init__(client, flight)
        self.random = np.random.default_rng(seed)

    def pose_message(self, seconds):
        pose, error = self.flight.body_pose(seconds), self.random.normal(0, NOISE)
        pose[:3, 3] += error[:3]
        pose[:3, :3] = Rotation.from_rotvec(error[3:]).as_matrix() @ pose[:3, :3]
        message = odometry(pose, self.stamp_ns(seconds))
        message.pose.covariance = np.diag(NOISE**2).ravel()
        return message


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    add_detector_options(parser)
    args = parser.parse_args()
    for name, tilt, noisy, ground in CASES:
        flight = Flight(args.frames, altitude=60, tilt=tilt, seed=args.seed, **ground)
        score, late = FlightScore(), FlightScore()
        with running_node(detector_options(args) | flight_parameters(flight)) as client:
            player = NoisyPlayer(client, flight, args.seed + tilt) if noisy else FlightPlayer(client, flight)
            for frame, result, targets in player:
                for each in (score, late) if frame.stamp >= SETTLED else (score,):
                    each.add(frame, result.detections, result.tracks, targets)
        print(f"\n{name}, {tilt}° from straight down, {'noisy' if noisy else 'exact'} poses")
        settled = [(f"error after {SETTLED} s", spread(late.errors, "m", 2))] if late.errors else []
        for label, text in [*score.lines(), *settled, ("inside 95% ellipse", f"{np.mean(score.inside_ellipse):.1%}")]:
            print(f"  {label:20}{text}", flush=True)


if __name__ == "__main__":
    main()
