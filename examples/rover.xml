<mujoco model="rover">
  <option timestep="0.02"/>
  <worldbody>
    <geom type="plane" size="20 20 0.1"/>
    <body name="chassis" pos="0 0 0.2">
      <joint type="slide" axis="1 0 0" damping="2"/>
      <joint type="slide" axis="0 1 0" damping="2"/>
      <joint name="steer" type="hinge" axis="0 0 1" damping="0.5"/>
      <geom type="box" size="0.3 0.2 0.08" mass="1"/>
      <geom type="sphere" size="0.1" pos="0.25 0 0.15" mass="0"/>
      <site name="hub"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="drive" site="hub" gear="1 0 0 0 0 0" ctrlrange="-3 3"/>
    <motor name="steer" joint="steer" ctrlrange="-0.8 0.8"/>
  </actuator>
</mujoco>
