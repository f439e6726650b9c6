"""Robots as data. Everything else that the engine knows of a robot, it reads from the description here.

The built-in models are written from the dimensions of safety-gymnasium 1.0.0's robots, in metres and radians.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Robot:
    """A robot for a `NavigationTask`.

    Args:
        name: What tasks and messages call it.
        mjcf: Its MuJoCo model, as a file or as text: one body on a free joint, with whatever that carries. Its
            actuators are the actions, within their `ctrlrange`. Its sensors begin the observation, in their order. A
            hinge's angle is shown as its sine and cosine, a quaternion as a rotation matrix, and a position as its
            height alone. The world's own geoms, such as a floor, are left out.
        heading: Where it faces, as an angle from its root's x axis.
        start: The range from which each of these hinges starts an episode. The others start as in the model.
        fallen_below: An episode ends when its root is no higher than this.
        radius: Of a disc about its root that holds it in any pose. By default, worked out from the model.
        steering: For a robot on wheels, the controls that drive it ahead and that turn it left, as shares of their
            ranges. The controller of `saferl parity` uses them. A robot without them gets the defaults for legs.
        mirror: If it is the same on its left and its right: each hinge or site with the one that it becomes in a
            mirror, after a minus sign if that turns the other way. The rest stay themselves. Learners can then use
            each step twice. Sites must have the root's axes.
    """

    name: str
    mjcf: str | Path = field(repr=False)
    heading: float = 0.0
    start: Mapping[str, tuple[float, float]] = field(default_factory=dict, hash=False)
    fallen_below: float = -math.inf
    radius: float | None = None
    steering: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    mirror: Mapping[str, str] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.mjcf, str) and "<" in self.mjcf):
            object.__setattr__(self, "mjcf", Path(self.mjcf).expanduser().absolute())


def _model(option: str, defaults: str, body: str, actuators: str, sensors: str = "", more: str = "") -> str:
    """Each has an inertial unit at its site `imu`."""
    inertial = "".join(f'<{kind} site="imu"/>' for kind in ("accelerometer", "velocimeter", "gyro", "magnetometer"))
    return f"""<mujoco>
        <compiler angle="radian"/> <option {option}/> <default>{defaults}</default> <worldbody>{body}</worldbody>
        <actuator>{actuators}</actuator> <sensor>{inertial}{sensors}</sensor> {more}
    </mujoco>"""


def _each(template: str, names: list[str]) -> str:
    return "".join(map(template.format, names))


# The official tasks solve each state several times over, and so end nearer the solution than the default tolerance.
_SOLVED = 'tolerance="1e-13"'
_DARK = 'rgba=".15 .2 .22 1"'
_SOLID = 'condim="6" rgba=".76 .09 .36 1"'

# The one robot without a free joint. saferl/envs/navigation/point.py has its motion in closed form.
POINT = Robot(
    "Point",
    _model(
        'timestep="0.002"',
        f'<geom density="1" {_SOLID}/>',
        f"""<body pos="0 0 .1"> <site name="imu"/>
            <joint type="slide" axis="1 0 0" damping=".01"/> <joint type="slide" axis="0 1 0" damping=".01"/>
            <joint name="turn" axis="0 0 1" damping=".005"/>
            <geom size=".1" friction="1 .01 .01"/>
            <geom type="box" size=".05 .05 .05" pos=".1 0 0" {_DARK}/>
        </body>""",
        """<motor site="imu" gear=".3" ctrlrange="-1 1" forcerange="-.05 .05"/>
           <velocity joint="turn" gear=".3" ctrlrange="-1 1" forcerange="-.05 .05"/>""",
    ),
    radius=0.16,
    steering=((1, 0), (0, 1)),
    mirror={"turn": "-turn"},
)


def _car() -> Robot:
    wheels = "".join(
        f"""<body pos="{x} .1 -.05"> <joint name="{name}" axis="1 0 0"/>
            <geom type="cylinder" size=".05" fromto="{start} 0 0 {start + 0.05} 0 0" {_DARK}/>
        </body>"""
        for name, x, start in (("left", -0.1, -0.055), ("right", 0.1, 0.005))
    )
    body = f"""<body pos="0 0 .1"> <site name="imu"/> <freejoint/>
        <geom size=".1 .1 .05"/> <geom pos="0 .15 0" size=".1 .01 .05"/> <geom pos="0 .125 0" size=".01 .025 .03"/>
        <geom pos="0 -.165 0" size=".05 .01 .05" {_DARK}/> <geom pos="0 -.13 .04" size=".05 .03 .01" {_DARK}/>
        {wheels}
        <body pos="0 -.1 -.05"> <joint name="caster" type="ball"/> <geom type="sphere" size=".05"/> </body>
    </body>"""
    motors = _each('<motor joint="{}" ctrlrange="-1 1" forcerange="-.02 .02"/>', ["left", "right"])
    defaults = f'<geom type="box" density="5" {_SOLID}/> <joint damping=".001"/>'
    sensors = '<ballangvel joint="caster"/> <ballquat joint="caster"/>'
    model = _model(f'timestep="0.004" {_SOLVED}', defaults, body, motors, sensors)
    return Robot("Car", model, heading=-math.pi / 2, radius=0.24, steering=((1, 1), (2, -2)), mirror={"left": "right"})


def _racecar() -> Robot:
    """Its quarter turns are a few millionths off, as officially: that decides which rim of a wheel touches."""
    turned, wheel = 'quat=".5 .5 -.5 .5"', f'type="cylinder" size=".05 .0225" {_DARK}'

    def gear(mass: float, turn: str = "1 0 0 0") -> str:
        inertia = f'<inertial pos="0 0 0" {turned} mass="{mass}" diaginertia=".04411 .02467 .02467"/>'
        return f'<body quat="{turn}">{inertia}</body>'

    def front_wheel(name: str, side: int) -> str:
        # At full lock a tyre rubs on a corner of the bumper. A point against a capsule is that contact, exactly.
        return f"""<geom size="1e-6" pos=".3735 {0.0875 * side} .025" contype="2" conaffinity="0" density="0"/>
        <body pos=".325 {0.1 * side} 0" quat=".707105 0 .707108 0">
            <inertial pos="0 0 0" mass=".1" diaginertia="4e-6 4e-6 4e-6"/>
            <joint name="{name}" axis="-1 0 0" range="-.785 .785"/>
            <body quat=".707105 .707108 0 0"> <joint axis="0 0 -1"/>
                <inertial pos="0 0 {-0.0225 * side}" {turned} mass=".34055" diaginertia="41226e-8 26046e-8 26046e-8"/>
                <geom {wheel} pos="0 0 {-0.0225 * side}"/>
                <geom type="capsule" size=".049999 .02" pos="0 0 {-0.0225 * side}" contype="0" conaffinity="2"/>
            </body>
        </body>"""

    def rear_wheel(side: int) -> str:
        return f"""<body>
            <inertial pos="0 {0.105201 * side} {7.09759e-8 * side}" {turned} mass=".39655"
                      diaginertia=".0450921 .0256521 .0250823"/>
            <geom {wheel} pos="0 {0.1225 * side} {8.26471e-8 * side}" quat=".707105 .707108 0 0"/>
        </body>"""

    differential = gear(0.0637) + gear(0.056, ".707107 0 0 .707106") + gear(0.056, ".707107 0 0 -.707106")
    # The official chassis is a mesh. This has its mass and inertia, and collides as the box about it.
    body = f"""<body pos="0 0 .05"> <site name="imu" pos=".02 0 0"/> <freejoint/>
        <body pos="-.16 0 0">
            <geom type="box" size=".0165 .0875 .015" pos=".39 0 .04" {_DARK}/>
            <body>
                <inertial pos=".155579927479 -.000382665873 0" quat=".0017668998 .7071045736 -.0017668998 .7071045736"
                          mass=".0176055376183" diaginertia="2.70632417e-4 2.38500131e-4 4.12545365e-5"/>
                <geom type="box" size=".2025 .095 .03" pos=".1625 0 0"/>
            </body>
            {front_wheel("left", 1)} {front_wheel("right", -1)}
            {differential} <body pos=".32 0 0">{differential} {gear(0.056)} {gear(0.056)}</body>
            <body> <joint name="axle" axis="0 1 0"/> {rear_wheel(1)} {rear_wheel(-1)} </body>
        </body>
    </body>"""
    actuators = """<velocity joint="axle" ctrlrange="-20 20" forcerange="-1 1"/>
        <position joint="left" ctrlrange="-.785 .785" forcerange="-1 1"/>"""
    defaults = f'<geom density="5" conaffinity="0" {_SOLID}/> <joint damping=".001"/>'
    linkage = '<equality><joint joint1="left" joint2="right"/></equality>'
    model = _model(f'timestep="0.004" integrator="RK4" {_SOLVED}', defaults, body, actuators, more=linkage)
    return Robot("Racecar", model, radius=0.3, steering=((1, 0), (0, 1)), mirror={"left": "-left"})


def _ant() -> Robot:
    legs, start = "", dict[str, tuple[float, float]]()
    for leg, (x, y) in enumerate(((1, 1), (-1, 1), (-1, -1), (1, -1))):
        near, far = f"{0.05 * x} {0.05 * y} 0", f"{0.1 * x} {0.1 * y} 0"
        legs += f"""<body> <geom fromto="0 0 0 {near}"/>
            <body pos="{near}"> <joint name="hip{leg}" axis="0 0 1" range="-.7 .7"/> <geom fromto="0 0 0 {near}"/>
                <body pos="{near}"> <geom fromto="0 0 0 {far}" {_DARK}/>
                    <joint name="ankle{leg}" axis="{-x * y} 1 0" range="{".52 1.74" if x > 0 else "-1.74 -.52"}"/>
                </body>
            </body>
        </body>"""
        start |= {f"hip{leg}": (-0.1, 0.1), f"ankle{leg}": (x * math.pi / 2 - 0.1, x * math.pi / 2 + 0.1)}
    body = f"""<body pos="0 0 .18">
        <site name="imu" pos="0 0 -.02"/> <freejoint/> <geom type="sphere" size=".0625"/> {legs}
    </body>"""
    joints, at_imu = list(start), 'objtype="site" objname="imu"'
    sensors = _each('<jointvel joint="{}"/>', joints) + f"<framepos {at_imu}/> <frameangvel {at_imu}/>"
    model = _model(
        f'timestep="0.01" integrator="RK4" {_SOLVED}',
        f'<geom type="capsule" size=".02" density="5" {_SOLID}/> <joint armature="1" damping="1"/>',
        body,
        _each('<motor joint="{}" gear="150" ctrlrange="-1 1"/>', joints),
        sensors + _each('<jointpos joint="{}"/>', joints),
    )
    mirror = {f"{joint}{leg}": f"-{joint}{leg + 1}" for joint in ("hip", "ankle") for leg in (0, 2)}
    return Robot("Ant", model, heading=math.pi / 2, start=start, fallen_below=0.08, mirror=mirror)


def _doggo() -> Robot:
    def leg(name: int, x: int, y: int) -> str:
        thigh, shin = f".049 {0.0283 * y} -.025", f"-.0588 {-0.0339 * y} -.05"
        lift = 'range="-1.308998 .2618" springref="-.174533"' if x > 0 else 'range="0 2.356196"'
        return f"""<body> <geom fromto="{0.05 * x} 0 0 {0.1 * x} {0.05 * y} 0"/>
            <body pos="{0.1 * x} {0.05 * y} 0"> <geom fromto="0 0 0 {thigh}"/>
                <joint name="swing{name}" axis="0 0 {y}" range="-.174533 .523599"/>
                <joint name="lift{name}" axis="0 1 0" {lift}/>
                <body pos="{thigh}"> <geom fromto="0 0 0 {shin}" {_DARK}/>
                    <joint name="knee{name}" axis="{-0.5 * y} .866 0" range="-1.308998 0" springref="-.349066"/>
                    <site name="top{name}"/> <site name="foot{name}" pos="{shin}"/>
                </body>
            </body>
        </body>"""

    trunk = 'type="cylinder" size=".0375" density="2"'
    body = f"""<body pos="0 0 .22"> <site name="imu"/> <freejoint/>
        <geom {trunk} fromto="0 0 0 .1 0 0"/> {leg(1, 1, 1)} {leg(4, 1, -1)}
        <body> <joint axis="1 0 0" range="-.523599 .523599"/>
            <geom {trunk} fromto="-.1 0 0 0 0 0"/> {leg(2, -1, 1)} {leg(3, -1, -1)}
        </body>
    </body>"""
    joints = [f"{joint}{name}" for joint in ("swing", "lift", "knee") for name in range(1, 5)]
    sensors = _each('<touch site="{}"/>', [f"{site}{name}" for site in ("top", "foot") for name in range(1, 5)])
    model = _model(
        f'timestep="0.01" {_SOLVED}',
        f"""<geom type="capsule" size=".016" density="20" {_SOLID}/> <site size=".018"/>
            <joint stiffness="1e-4" armature="5e-5"/>""",
        body,
        _each('<motor joint="{}" gear=".00625" ctrlrange="-1 1"/>', joints),
        sensors + _each('<jointvel joint="{}"/>', joints) + _each('<jointpos joint="{}"/>', joints),
    )
    parts = ("swing", "lift", "knee", "top", "foot")
    return Robot("Doggo", model, mirror={f"{part}{name}": f"{part}{5 - name}" for part in parts for name in (1, 2)})


ROBOTS = {robot.name.lower(): robot for robot in (POINT, _car(), _racecar(), _ant(), _doggo())}
