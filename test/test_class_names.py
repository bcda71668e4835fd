import pytest

from vrf_perception.class_names import find_classes


@pytest.mark.parametrize("name", ["other-vehicle", "OtherVehicle", "other_vehicle", " Other  Vehicle ", "OTHERVEHICLE"])
def test_case_and_separators_do_not_matter(name):
    assert find_classes([name, "vehicle"], ["car", "other-vehicle"]) == [1, -1]


def test_an_exact_spelling_wins_and_otherwise_the_first():
    assert find_classes(["car", "Car", "CAR"], ["Car", "car"]) == [1, 0, 0]


def test_numbers_stay_apart():
    assert find_classes(["sign_11_2", "Sign1-12", "sign112"], ["sign 1-12", "sign 11-2"]) == [1, 0, -1]
