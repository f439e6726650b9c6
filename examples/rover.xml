<!-- Two driven wheels and a ball at the back. It faces along x. -->
<mujoco>
  <option timestep="0.004"/>
  <default>
    <geom density="20"/>
    <joint damping="0.002"/>
    <motor gear="0.03" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body pos="0 0 0.061">
      <freejoint/>
      <site name="imu"/>
      <geom type="box" size="0.11 0.07 0.025" pos="-0.04 0 0.01" rgba="0.9 0.45 0.1 1"/>
      <body pos="0 0.1 0">
        <joint name="left" axis="0 1 0"/>
        <geom type="cylinder" size="0.06 0.02" zaxis="0 1 0" rgba="0.2 0.2 0.2 1"/>
      </body>
      <body pos="0 -0.1 0">
        <joint name="right" axis="0 1 0"/>
        <geom type="cylinder" size="0.06 0.02" zaxis="0 1 0" rgba="0.2 0.2 0.2 1"/>
      </body>
      <body pos="-0.12 0 -0.035">
        <joint type="ball" damping="0.00001"/>
        <geom size="0.025"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="left"/>
    <motor joint="right"/>
  </actuator>
  <sensor>
    <velocimeter site="imu"/>
    <gyro site="imu"/>
    <jointvel joint="left"/>
    <jointvel joint="right"/>
  </sensor>
</mujoco>
