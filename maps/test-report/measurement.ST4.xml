<?xml version="1.0" encoding="UTF-8"?>
<Report>
  <Header>
    <Serial>SN-1001</Serial>
    <Date>25.03.2027</Date>
    <Time>14:05:09</Time>
  </Header>
  <Step name="Supply">
    <Measurement name="Voltage" unit="V" low="23.5" high="24.5">24.1</Measurement>
    <Measurement name="Current" unit="A" low="0.10" high="0.30">0.31</Measurement>
  </Step>
  <Step name="Leak">
    <Measurement name="Pressure drop" unit="Pa" low="0" high="15">n/a</Measurement>
  </Step>
  <Summary>
    <Operator>0417</Operator>
  </Summary>
</Report>
