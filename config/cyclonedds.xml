<?xml version="1.0" encoding="UTF-8"?>
<!--
  Cyclone DDS sends a frame as a burst of UDP datagrams, and its default receive buffer of 1 MiB overflows.
  The buffer belongs to the receiver. The detector node applies this file itself; for another subscriber:

    export CYCLONEDDS_URI=/path/to/cyclonedds.xml

  Linux grants no more than net.core.rmem_max, so also run:

    sudo sysctl -w net.core.rmem_max=33554432
-->
<CycloneDDS>
  <Domain>
    <Internal>
      <!-- "max" takes what the kernel grants. With "min", Cyclone would refuse to start on less. -->
      <SocketReceiveBufferSize max="32MiB"/>
    </Internal>
  </Domain>
</CycloneDDS>
