<!-- What every generated body starts from: a sky, a light and the floor's material. -->
<mujoco>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1=".75 .85 .95" rgb2="1 1 1" width="32" height="32"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1=".82 .84 .86" rgb2=".68 .71 .75" width="64" height="64"/>
    <material name="floor" texture="tiles" texuniform="true"/>
  </asset>
  <worldbody>
    <light directional="true" dir="-.2 .3 -1" diffuse=".6 .6 .6"/>
  </worldbody>
</mujoco>
