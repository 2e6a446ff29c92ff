<!-- For Wazuh 4.x; 5.0 has no XML rules. -->
<!-- Wazuh's stock rule 86601 gives every EVE alert level 3. These follow the alert's severity. -->
<group name="ids,flowwarden,">
  <rule id="119000" level="3">
    <if_sid>86601</if_sid>
    <field name="alert.signature">^FLOWWARDEN</field>
    <description>$(alert.signature): $(src_ip) to $(dest_ip)</description>
  </rule>
  <rule id="119001" level="12">
    <if_sid>119000</if_sid>
    <field name="alert.severity">^1$</field>
    <description>$(alert.signature): $(src_ip) to $(dest_ip)</description>
  </rule>
  <rule id="119002" level="10">
    <if_sid>119000</if_sid>
    <field name="alert.severity">^2$</field>
    <description>$(alert.signature): $(src_ip) to $(dest_ip)</description>
  </rule>
  <rule id="119003" level="6">
    <if_sid>119000</if_sid>
    <field name="alert.severity">^3$</field>
    <description>$(alert.signature): $(src_ip) to $(dest_ip)</description>
  </rule>
</group>
