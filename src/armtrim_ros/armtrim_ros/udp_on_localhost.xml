<?xml version="1.0" encoding="UTF-8"?>
<!-- What ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST sets up, without its shared memory: no multicast,
     and announcements to this host only. network.py says why. -->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
      <!-- The number of processes on this host that can be found. ROS's own figure. -->
      <maxInitialPeersRange>32</maxInitialPeersRange>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="armtrim" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
      <builtin>
        <!-- Any unicast locator here keeps Fast DDS from listening to multicast. -->
        <metatrafficUnicastLocatorList>
          <locator><udpv4/></locator>
        </metatrafficUnicastLocatorList>
        <initialPeersList>
          <locator><udpv4><address>127.0.0.1</address></udpv4></locator>
        </initialPeersList>
      </builtin>
    </rtps>
  </participant>
</profiles>
