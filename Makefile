.PHONY: setup test test-arm demo docs

# SOURCE reaches the command through the environment, so that neither make nor the shell interprets it.
unexport SOURCE
demo: export VRF_DEMO_SOURCE := $(value SOURCE)

# The pytest plugins of a sourced ROS fail to load under a current pytest.
test test-arm: export PYTEST_DISABLE_PLUGIN_AUTOLOAD := 1
# Unchecked, rclpy sends an int in a float field as garbage.
test: export ROS_PYTHON_CHECK_FIELDS := 1

setup:
	@scripts/setup

test:
	@scripts/setup --tests
	scripts/in-env python -m ruff check
	scripts/in-env python -m ruff format --check
	scripts/in-env python -m mypy
	OMP_NUM_THREADS=1 scripts/in-env python -m pytest -p xdist -n 2 --dist loadfile -p pytest_timeout --timeout 400

test-arm:
	OMP_NUM_THREADS=1 scripts/on-arm -m pytest -v $(addprefix test/inference/,test_arm.py test_layout.py test_selection.py)

demo: setup
	@scripts/in-env vrf demo $${VRF_DEMO_SOURCE:+-- "$$VRF_DEMO_SOURCE"}

docs: setup
	scripts/in-env python scripts/settings_page.py
