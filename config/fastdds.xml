<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS's default shared-memory segment of 512 KiB loses nearly every best-effort frame larger than itself.
  The segment belongs to the sender, so start the CAMERA with this file:

    export FASTDDS_DEFAULT_PROFILES_FILE=/path/to/fastdds.xml     # Kilted and later
    export FASTRTPS_DEFAULT_PROFILES_FILE=/path/to/fastdds.xml    # Humble and Jazzy

  Each process that uses it takes 128 MiB of /dev/shm. On Humble with ROS_LOCALHOST_ONLY=1, use
  fastdds_localhost.xml instead: that variable does not confine the UDP transport below.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>134217728</segment_size>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_frames" is_default_profile="true">
    <rtps>
      <!-- A process that misses a restarted camera's first announcements would otherwise wait 3 s for the next. -->
      <builtin>
        <discovery_config>
          <leaseAnnouncement><sec>0</sec><nanosec>500000000</nanosec></leaseAnnouncement>
        </discovery_config>
      </builtin>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
