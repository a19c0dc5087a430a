<?xml version="1.0" encoding="UTF-8"?>
<Report>
  <Header><Serial>SN-1002</Serial><Date>25.03.2027</Date><Time>14:07:40</Time></Header>
  <Step name="Supply">
    <Measurement name="Voltage" unit="V" low="23.5" high="24.5">24.0</Measurement>
  </Step>
</Report>
