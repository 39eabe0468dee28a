"""Seeded random MJCF scenes: several trees, with any mixture of what a `Plant` models exactly."""

import numpy as np

_FAMILIES = [
    ("sphere", "capsule"),
    ("sphere", "capsule"),
    ("sphere", "sphere", "box", "cylinder", "ellipsoid", "capsule"),
]
_JOINTS = [["hinge"], ["hinge"], ["hinge"], ["slide"], ["ball"], ["slide", "hinge"], ["hinge", "hinge"], []]
_FLAGS = ("filterparent", "eulerdamp", "refsafe", "clampctrl", "frictionloss", "limit", "spring", "damper", "gravity")


def _tag(tag, *children, **attributes):
    def text(value):
        return " ".join(f"{x:.5g}" if isinstance(x, float) else str(x) for x in np.ravel(value).tolist())

    listed = " ".join(f'{key}="{text(value)}"' for key, value in attributes.items() if value is not None)
    return f"<{tag} {listed}>{''.join(children)}</{tag}>"


class _Scene:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.kinds = self.one_of(_FAMILIES)
        self.bodies, self.geoms, self.scalars, self.balls, self.tendons = [], [], [], [], []

    def one_of(self, options):
        return options[self.rng.integers(len(options))]

    def maybe(self, value, chance=0.35):
        return value if self.rng.random() < chance else None

    def between(self, low, high):
        return self.maybe(self.rng.uniform(low, high))

    def pose(self, scale):
        return {"pos": scale * self.rng.normal(size=3), "quat": self.maybe(self.rng.normal(size=4), 0.7)}

    def softness(self, suffix=""):
        uniform = self.rng.uniform
        reference = self.one_of([uniform([0.003, 0.7], [0.05, 1.3]), -uniform([500, 20], [5000, 100])])
        impedance = [*uniform([0.3, 0.8, 0.001, 0.2], [0.95, 0.99, 0.05, 0.8]), self.one_of([1, 2, 2, 3.5])]
        return {f"solref{suffix}": self.maybe(reference), f"solimp{suffix}": self.maybe(impedance)}

    def geom(self, kind=None, **attributes):
        self.geoms.append(f"geom{len(self.geoms)}")
        own = {
            "name": self.geoms[-1],
            "type": kind or self.one_of(self.kinds),
            "size": self.rng.uniform(0.04, 0.09, 3),
            "friction": self.between([0.1, 0, 0], [1.5, 0.05, 0.02]),
            "condim": self.maybe(self.one_of([1, 3, 4, 6]), 0.6),
            "priority": self.maybe(1),
            "margin": self.between(0, 0.02),
            "gap": self.between(0, 0.01),
            "contype": self.maybe(2, 0.15),
        }
        return _tag("geom", **own | self.pose(0.04) | self.softness() | attributes)

    def joint(self, kind):
        name, is_ball = f"joint{len(self.scalars) + len(self.balls)}", kind == "ball"
        (self.balls if is_ball else self.scalars).append(name)
        own = {
            "range": self.maybe(self.rng.uniform(0.05, 0.4, 2) * [0 if is_ball else -1, 1], 0.6),
            "margin": self.between(0, 0.05),
            "damping": self.between(0, 1),
            "stiffness": self.between(0, 10),
            "frictionloss": self.between(0, 1),
            "armature": self.rng.uniform(0.002, 0.05),
        }
        if not is_ball:
            own |= {"ref": self.between(-0.1, 0.1), "springref": self.between(-0.3, 0.3)}
            own |= {"actuatorfrcrange": self.maybe([-1, 2]), "actuatorgravcomp": self.maybe("true")}
        place = {"axis": self.rng.normal(size=3), "pos": self.maybe(0.05 * self.rng.normal(size=3))}
        return _tag("joint", name=name, type=kind, **own | place | self.softness("limit") | self.softness("friction"))

    def body(self, depth, joints, **attributes):
        self.bodies.append(name := f"body{len(self.bodies)}")
        parts = [_tag("freejoint") if kind == "free" else self.joint(kind) for kind in joints]
        parts += [self.geom() for _ in range(self.one_of([1, 1, 2]))]
        parts.append(_tag("site", name=name, **self.pose(0.05)))
        parts += [self.body(depth - 1, self.one_of(_JOINTS)) for _ in range(self.one_of([1, 1, 2]) if depth else 0)]
        return _tag("body", *parts, name=name, gravcomp=self.between(0, 1), **self.pose(0.12) | attributes)

    def tendon(self):
        self.tendons.append(name := f"tendon{len(self.tendons)}")
        joints = [_tag("joint", joint=joint, coef=self.rng.normal()) for joint in self.two(self.scalars)]
        own = {key: self.between(0, 1) for key in ("stiffness", "damping", "frictionloss")}
        own |= {"range": self.maybe([-0.2, 0.1]), "springlength": self.maybe([-0.1, 0.05])}
        return _tag("fixed", *joints, name=name, armature=self.between(0, 0.02), **own | self.softness("limit"))

    def two(self, names):
        return self.rng.choice(names, 2, replace=False)

    def equality(self):
        options = [("connect", "body", self.bodies), ("weld", "body", self.bodies), ("connect", "site", self.bodies)]
        options += [("weld", "site", self.bodies), ("joint", "joint", self.scalars), ("tendon", "tendon", self.tendons)]
        tag, kind, names = self.one_of([option for option in options if len(option[2]) > 1])
        first, second = self.two(names)
        ends = {f"{kind}1": first, f"{kind}2": second if kind == "site" else self.maybe(second, 0.8)}
        own = {"anchor": 0.1 * self.rng.normal(size=3)} if kind == "body" else {}
        own |= {"polycoef": 0.3 * self.rng.normal(size=5)} if tag == kind else {}
        return _tag(tag, **ends | own | self.softness())

    def actuator(self):
        targets = [("joint", name) for name in 2 * self.scalars + self.balls]
        targets += [("jointinparent", name) for name in self.balls] + [("tendon", name) for name in self.tendons]
        kind, name = self.one_of([*targets, ("site", self.one_of(self.bodies))])
        own = {kind: name, "gear": self.rng.normal(size=6), "refsite": self.maybe("body0") if kind == "site" else None}
        own |= {"ctrlrange": self.maybe([-0.5, 1]), "forcerange": self.maybe([-2, 1])}
        dynamics = self.one_of(["integrator", "filter", "filterexact"])
        general = {"gaintype": "affine", "gainprm": self.rng.normal(size=3) * [3, 0.3, 0.1], "biastype": "affine"}
        tag, parameters = self.one_of(
            [
                ("motor", {"armature": self.between(0, 0.02)} if name in self.scalars + self.tendons else {}),
                ("position", {"kp": 10, "kv": self.between(0, 2), "timeconst": self.between(0.01, 0.1)}),
                ("position", {"kp": 20, "dampratio": 1}),
                ("velocity", {"kv": 0.5}),
                ("intvelocity", {"kp": 5, "actrange": [-0.2, 0.3]}),
                ("general", general | {"biasprm": -self.rng.random(3), "dyntype": dynamics, "dynprm": 0.05}),
                ("general", {"dyntype": dynamics, "dynprm": 0.02, "actearly": "true", "actrange": [-0.1, 0.2]}),
            ]
        )
        return _tag(tag, **own | parameters)

    def pair(self):
        ends = {"geom1": "geom0", "geom2": self.one_of(self.geoms[1:]), "condim": self.one_of([1, 3, 4, 6])}
        friction = self.rng.uniform(0.2, 1, 5) * [1, 1, 0.05, 0.02, 0.02]
        return _tag("pair", friction=friction, margin=self.between(0, 0.02), **ends | self.softness())

    def option(self):
        flags = {flag: self.maybe("disable", 0.08) for flag in _FLAGS}
        return _tag(
            "option",
            _tag("flag", **flags),
            integrator=self.one_of(["Euler", "Euler", "implicitfast", "implicitfast", "RK4"]),
            cone=self.one_of(["pyramidal", "elliptic"]),
            impratio=self.between(1, 50),
            timestep=self.between(0.001, 0.004),
            fricmix=self.maybe(self.one_of(["min", "geometric"]), 0.2),
            density=self.between(0, 100),
            viscosity=self.between(0, 0.5),
            wind=self.between([-1] * 3, [1] * 3),
        )

    def text(self):
        world = [self.geom("plane", pos=[0, 0, 0], quat=[1, *0.1 * self.rng.normal(size=3)], contype=1)]
        for depth in self.one_of([[2], [2, 0], [1, 1], [1, 0, 0]]):
            joints = self.one_of([["free"], ["free"], ["slide", "hinge"], ["ball"]])
            world.append(self.body(depth, joints, pos=self.rng.uniform([-0.15, -0.15, 0.1], [0.15, 0.15, 0.3])))
        world += [self.maybe(self.geom("sphere", name=None)) or ""]
        self.geoms.pop()
        world += [self.maybe(_tag("body", self.geom("sphere", name=None), mocap="true", pos=[0.1, 0, 0.1])) or ""]
        self.geoms.pop()

        tendons = [self.tendon() for _ in range(self.rng.integers(3) if len(self.scalars) > 1 else 0)]
        exclusion = _tag("exclude", **dict(zip(("body1", "body2"), self.two(self.bodies))))
        return _tag(
            "mujoco",
            _tag("compiler", angle="radian"),
            self.option(),
            _tag("worldbody", *world),
            _tag("tendon", *tendons),
            _tag("equality", *(self.equality() for _ in range(self.one_of([0, 0, 1, 2])))),
            _tag("actuator", *(self.actuator() for _ in range(self.rng.integers(6)))),
            _tag("contact", self.maybe(self.pair()) or "", self.maybe(exclusion) or ""),
        )


def random_scene(seed):
    return _Scene(seed).text()
