<?xml version="1.0" encoding="UTF-8"?>
<!-- Peers reach a node that has this profile by UDP alone. network.py says why. -->
<profiles xmlns="http://www.eprosima.com">
  <participant profile_name="armtrim" is_default_profile="true">
    <rtps>
      <defaultUnicastLocatorList>
        <locator><udpv4/></locator>
      </defaultUnicastLocatorList>
    </rtps>
  </participant>
</profiles>
