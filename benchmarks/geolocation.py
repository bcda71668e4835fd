"""Position and velocity errors on the rendered flight at 60 m, through the running node.

    scripts/in-env python benchmarks/geolocation.py [--model mfa_yolo_n --resolution 640]

With `exact` poses the node keeps its default parameters. With `noisy` poses each pose is off by independent Gaussian
errors, which its Odometry states, and the node is told that the ground is level.
"""

import argparse

import numpy as np
from scipy.spatial.transform import Rotation

from vrf_perception.cli.options import add_detector_options, detector_options
from vrf_perception.ros.client import running_node
from vrf_perception.ros.tools.demo_player import FlightPlayer, flight_parameters, odometry
from vrf_perception.simulation import Flight
from vrf_perception.simulation.scoring import FlightScore

NOISE = np.array([0.5, 0.5, 0.5, *np.radians([0.5, 0.5, 1.0])])  # metres east, north, up; radians about those axes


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
    for tilt in (0, 45):
        flight = Flight(args.frames, altitude=60, tilt=tilt, seed=args.seed)
        for noisy in (False, True):
            parameters = detector_options(args) | flight_parameters(flight) | ({"ground_std": 0.0} if noisy else {})
            score = FlightScore()
            with running_node(parameters) as client:
                player = NoisyPlayer(client, flight, args.seed + tilt) if noisy else FlightPlayer(client, flight)
                for frame, result, targets in player:
                    score.add(frame, result.detections, result.tracks, targets)
            print(f"\n{tilt}° from straight down, {'noisy' if noisy else 'exact'} poses")
            for name, text in [*score.lines(), ("inside 95% ellipse", f"{np.mean(score.inside_ellipse):.1%}")]:
                print(f"  {name:20}{text}", flush=True)


if __name__ == "__main__":
    main()
