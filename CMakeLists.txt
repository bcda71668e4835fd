cmake_minimum_required(VERSION 3.16)
project(vrf_perception)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)

# colcon does not look for packages inside a package, so the node's messages are built here.
add_subdirectory(vrf_msgs)

ament_python_install_package(${PROJECT_NAME})
install(DIRECTORY config models DESTINATION "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}")
install(PROGRAMS scripts/detector_node scripts/vrf examples/follow_target.py DESTINATION lib/${PROJECT_NAME})
install(PROGRAMS scripts/vrf DESTINATION bin)
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME})

ament_package()
